// One recorded episode: cameras, marks and plots under one cursor.
//
//   const viewer = await EpisodeViewer.open(host, id);  // `id` names the element that holds its data
//   viewer.seek(tick); viewer.play(); viewer.pause(); viewer.close();
//
// It fills the width of `host`, where it raises a "cursor" event with the tick as `detail`. Several may be open.
"use strict";

// Text goes in as text nodes, never as markup.
function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const MOST_LISTED_MARKS = 200;
const FEWEST_TICKS_IN_VIEW = 10;
const MANY_PLOTS = 10; // more go in two columns
const clip = (value, least, most) => Math.min(Math.max(value, least), most);

class EpisodeViewer {
  static async open(host, id) {
    const episode = JSON.parse(document.getElementById(id).textContent);
    return new EpisodeViewer(host, episode, await unpackLines(episode.lines));
  }

  constructor(host, episode, line) {
    Object.assign(this, { host, episode, tick: 0, view: [0, episode.length], playing: null });
    const withSpans = (mark) => ({ ...mark, spans: spansOf(line(mark.line), episode.length) });
    this.marks = episode.marks.map(withSpans);
    this.plots = episode.plots.map((plot) => ({
      ...plot,
      lines: plot.lines.map((own) => ({ ...own, ...line(own.line) })),
      marks: plot.marks.map(withSpans),
    }));
    this.events = this.findEvents();
    this.cameras = episode.cameras.map((spec) => new Camera(spec));
    this.painters = [];
    this.element = this.build();
    host.append(this.element);

    this.redraw = () => this.painters.forEach(([canvas, paint]) => paint(new Strip(canvas, this.view)));
    this.scheme = matchMedia("(prefers-color-scheme: dark)");
    this.scheme.addEventListener("change", this.redraw);
    this.sizes = new ResizeObserver(this.redraw);
    this.sizes.observe(this.element);
    this.element.addEventListener("keydown", (event) => this.press(event));
    this.seek(0);
  }

  // Each stretch of each mark, with the plots that share it, and each subtask.
  findEvents() {
    const events = this.episode.subtasks.map(({ tick, text }) => ({ kind: "subtask", from: tick, to: tick + 1, text: () => text }));
    for (const { kind, label, spans } of this.marks) {
      for (const [from, to] of spans) {
        const shares = (mark) => mark.kind === kind && mark.spans.some(([a, b]) => a < to && b > from);
        const text = () => {
          const names = this.plots.filter((plot) => plot.marks.some(shares)).map((plot) => plot.name);
          const more = names.length > 3 ? ` and ${names.length - 3} more` : "";
          return names.length ? `${label}: ${names.slice(0, 3).join(", ")}${more}` : label;
        };
        events.push({ kind, from, to, text });
      }
    }
    return events.sort((a, b) => a.from - b.from);
  }

  build() {
    const { episode } = this;
    this.task = make("h3");
    const facts = episode.facts.map(([name, text]) => make("span", "", make("small", "", `${name} `), text));
    const cameras = make("div", "cameras", ...this.cameras.map((camera) => camera.element));
    cameras.onclick = ({ target }) => target.matches("video") && this.toggle();
    const side = make("div", "aside", cameras, ...this.buildEvents());
    const [many, half] = [this.plots.length > MANY_PLOTS, Math.ceil(this.plots.length / 2)];
    const column = (plots) => make("div", "", this.buildLanes(), ...plots.map((plot) => this.buildPlot(plot)));
    const columns = many ? [this.plots.slice(0, half), this.plots.slice(half)] : [this.plots];
    const main = make("div", many ? "timelines many" : "timelines", ...columns.map(column));
    const panes = make("div", this.cameras.length || this.events.length ? "panes" : "panes alone", side, main);
    const keys = "Drag on a plot to move. ← → one tick (Shift: ten), Space plays, N and P go to a mark, + − 0 zoom.";
    const notes = episode.notes.map((note) => make("p", "note", note));
    const root = make("div", "viewer", this.task, make("p", "about", ...facts), this.buildControls(), panes, ...notes, make("small", "keys", keys));
    return Object.assign(root, { tabIndex: 0, role: "group", ariaLabel: "Episode viewer" });
  }

  buildControls() {
    const button = (text, label, onclick) => Object.assign(make("button", "", text), { ariaLabel: label, title: label, onclick });
    this.playButton = Object.assign(make("button", "play", "Play"), { onclick: () => this.toggle() });
    this.speed = Object.assign(make("select", "", ...[0.25, 0.5, 1, 2, 4].map((rate) => new Option(`${rate}×`, rate))), { value: 1, ariaLabel: "Speed" });
    this.position = make("span", "position");
    const roles = ["proposed", "executed", "measured"].filter((role) => this.plots.some((plot) => plot.lines.some((own) => own.role === role)));
    return make(
      "div",
      "controls",
      this.playButton,
      button("‹", "One tick back", () => this.seek(this.tick - 1)),
      button("›", "One tick on", () => this.seek(this.tick + 1)),
      this.speed,
      button("−", "Zoom out", () => this.zoom(2)),
      button("+", "Zoom in", () => this.zoom(0.5)),
      this.position,
      make("span", "legend", ...roles.map((role) => make("span", role, role))),
    );
  }

  // A canvas under the cursor, on which a drag moves it.
  buildStrip(paint) {
    const canvas = make("canvas");
    const strip = make("div", "strip", canvas);
    const move = ({ clientX }) => {
      const [{ left, width }, [from, to]] = [canvas.getBoundingClientRect(), this.view];
      this.seek(clip(Math.floor(from + ((clientX - left) / width) * (to - from)), from, to - 1));
    };
    strip.onpointerdown = (event) => {
      if (event.button) return;
      strip.setPointerCapture(event.pointerId);
      move(event);
    };
    strip.onpointermove = (event) => strip.hasPointerCapture(event.pointerId) && move(event);
    this.painters.push([canvas, paint]);
    return strip;
  }

  buildLanes() {
    const { subtasks, length, fps } = this.episode;
    const lane = (kind, label, paint) => make("div", `lane ${kind}`, Object.assign(make("span", "", label), { title: label }), this.buildStrip(paint));
    const lanes = this.marks.map(({ kind, label, camera, spans }) => lane(kind, camera ? `late: ${camera}` : label, (strip) => strip.shade(spans, kind, 0.9)));
    if (subtasks.length) lanes.push(lane("subtask", "subtask", (strip) => strip.subtasks(subtasks, length)));
    return make("div", "lanes", lane("ruler", "", (strip) => strip.seconds(fps)), ...lanes);
  }

  buildPlot(plot) {
    const scale = make("span", "scale");
    const strip = this.buildStrip((strip) => {
      for (const { kind, spans } of this.marks) if (kind === "hand") strip.shade(spans, kind, 0.11);
      for (const { kind, spans } of plot.marks) strip.shade(spans, kind, 0.25);
      strip.rules(this.episode.subtasks.map(({ tick }) => tick).filter(Boolean));
      scale.replaceChildren(...strip.lines(plot.lines).map((value) => make("span", "", digits(value, 4))));
    });
    for (const line of plot.lines) line.readout = Object.assign(make("span", line.role), { title: line.role });
    const name = Object.assign(make("b", "", plot.name), { title: plot.name });
    return make("figure", "plot", make("figcaption", "", name, ...plot.lines.map((line) => line.readout)), scale, strip);
  }

  buildEvents() {
    const { length } = this.events;
    if (!length) return [];
    const items = this.events.slice(0, MOST_LISTED_MARKS).map((event) => {
      const { kind, from, to } = event;
      const when = make("small", "", to - from > 1 ? `${from}–${to - 1}` : from);
      event.button = Object.assign(make("button", kind, when, make("span", "", event.text())), { onclick: () => this.seek(from) });
      return event.button;
    });
    const rest = length > items.length ? [make("small", "", `and ${length - items.length} more, which N and P reach`)] : [];
    return [make("div", "events", make("small", "", "Marks, by tick"), ...items, ...rest)];
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
    if (event.key === " " && event.target.matches("button")) return;
    const step = event.shiftKey ? 10 : 1;
    const goTo = (found) => found && this.seek(found.from);
    const action = {
      arrowleft: () => this.seek(this.tick - step),
      arrowright: () => this.seek(this.tick + step),
      home: () => this.seek(0),
      end: () => this.seek(Infinity),
      " ": () => this.toggle(),
      n: () => goTo(this.events.find(({ from }) => from > this.tick)),
      p: () => goTo(this.events.findLast(({ from }) => from < this.tick)),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      0: () => this.zoom(Infinity),
    }[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  }

  secondsAt(tick) {
    return this.episode.timestamps?.[tick] ?? tick / this.episode.fps;
  }

  seek(tick) {
    cancelAnimationFrame(this.playing);
    this.playing = null;
    this.playButton.textContent = "Play";
    this.moveCursor(clip(tick, 0, this.episode.length - 1));
    // An embedded video has a frame for each tick, whatever the timestamps.
    for (const camera of this.cameras) camera.show(camera.spec.file ? this.secondsAt(this.tick) : this.tick / this.episode.fps);
  }

  pause() {
    this.seek(this.tick);
  }

  toggle() {
    if (this.playing) this.pause();
    else this.play();
  }

  // The first camera that has pictures sets the pace, and the clock does without one.
  play() {
    const last = this.episode.length - 1;
    this.seek(this.tick < last ? this.tick : 0);
    this.playButton.textContent = "Pause";
    let [seconds, before] = [this.secondsAt(this.tick), null];
    const advance = (now) => {
      const speed = Number(this.speed.value);
      const lead = this.cameras.map((camera) => camera.follow(seconds, speed)).find((at) => at !== null);
      seconds = lead ?? seconds + (Math.min(now - (before ?? now), 100) / 1000) * speed;
      before = now;
      let { tick } = this;
      while (tick < last && this.secondsAt(tick + 1) <= seconds) tick++;
      if (tick === last) return this.seek(last);
      this.playing = requestAnimationFrame(advance);
      if (tick !== this.tick) this.moveCursor(tick);
    };
    this.playing = requestAnimationFrame(advance);
  }

  // Around the cursor.
  zoom(factor) {
    const { length } = this.episode;
    const width = Math.min(Math.max(Math.round((this.view[1] - this.view[0]) * factor), FEWEST_TICKS_IN_VIEW), length);
    const from = clip(this.tick - Math.floor(width / 2), 0, length - width);
    this.view = [from, from + width];
    this.redraw();
    this.moveCursor(this.tick);
  }

  moveCursor(tick) {
    const [{ episode }, [from, to]] = [this, this.view];
    this.tick = tick;
    if (tick < from || tick >= to) return this.zoom(1);
    this.element.style.setProperty("--cursor", (tick + 0.5 - from) / (to - from));
    this.position.textContent = `tick ${tick} of 0–${episode.length - 1}, ${(tick / episode.fps).toFixed(2)} s`;
    this.task.title = this.task.textContent = episode.subtasks.findLast((subtask) => subtask.tick <= tick)?.text ?? episode.task;
    for (const plot of this.plots) for (const line of plot.lines) line.readout.textContent = valueAt(line, tick);
    for (const { button, from, to } of this.events.slice(0, MOST_LISTED_MARKS)) button.classList.toggle("now", from <= tick && tick < to);
    const now = this.element.querySelector(".events .now");
    if (now) now.parentElement.scrollTop = now.offsetTop - now.parentElement.clientHeight / 2;
    const here = this.marks.filter(({ spans }) => spans.some(([a, b]) => a <= tick && tick < b));
    for (const { spec, badge } of this.cameras) {
      const own = here.filter(({ camera }) => !camera || camera === spec.name);
      badge.replaceChildren(...own.map(({ kind, word }) => make("span", kind, word)));
    }
    this.host.dispatchEvent(new CustomEvent("cursor", { detail: tick }));
  }

  close() {
    cancelAnimationFrame(this.playing);
    this.sizes.disconnect();
    this.scheme.removeEventListener("change", this.redraw);
    for (const camera of this.cameras) camera.close();
    this.element.remove();
  }
}
