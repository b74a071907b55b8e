// Puts the page together: messages in, keys and clicks out.

import { Cameras } from "./cameras.js";
import { Values } from "./curves.js";
import { find, make, write } from "./dom.js";
import { Gamepad } from "./gamepad.js";
import { Joints } from "./joints.js";
import { Keyboard } from "./keyboard.js";
import { Link } from "./link.js";
import { CUT, OfferCard, TYPING, correction, offerFor } from "./offers.js";
import { Verdict } from "./verdict.js";

const STOP_KEYS = [" ", "s", "Escape"];
const CUT_MS = 10_000; // a forgotten question must not wait for a `y` that is meant for something else
const LOG_LINES = 200;

let robot = null; // the parts that are built for the robot that said hello
let state = null; // null while the server is lost
let prompt = null;
let cutUntil = 0;
let wantsControl = true; // a page that only watched does not come back in control

const link = new Link((message) => RECEIVERS[message.type](message), lose);
const card = new OfferCard(({ order, details }) => {
  cutUntil = 0;
  if (order === "label") verdict.mark(details.label, details.mark);
  else if (order !== "keep_torque") link.send(order, details);
});
const verdict = new Verdict(link, () => state && show());

const RECEIVERS = {
  hello({ name, about, joints, cameras, paced, jog, rubric }) {
    robot?.listening.abort();
    robot?.cameras.blank();
    robot = { name, rubric, joints: new Joints(joints), cameras: new Cameras(cameras, paced), values: new Values() };
    robot.listening = new AbortController();
    if (jog === "keyboard") robot.device = new Keyboard(robot.joints, answer, robot.listening.signal);
    if (jog === "gamepad") robot.device = new Gamepad(robot.joints, pressOnPad, robot.listening.signal);
    for (const row of robot.joints.rows) find(".jog", row).hidden = jog !== "keyboard";
    find("#jog-help").hidden = !jog;
    write(find("#jog-help"), robot.device?.help ?? "");
    write(find("#robot"), `${name}: ${about}`);
    find("#log").replaceChildren();
    prompt = null;
  },

  prompt(message) {
    prompt = message.prompt;
    cutUntil = 0;
  },

  log({ lines }) {
    for (const { time, text } of lines) {
      const line = make("li");
      line.append(make("time", new Date(1000 * time).toTimeString().slice(0, 8)), make("span", text, "users"));
      find("#log").prepend(line);
    }
    while (find("#log").children.length > LOG_LINES) find("#log").lastChild.remove();
  },

  state(message) {
    state = message;
    if (state.control !== "free") wantsControl = state.control === "yours";
    else if (wantsControl) link.send("take_free_control");
    robot.device?.drive(state.control === "yours" && !link.writing && ["engaged", "alone"].includes(state.hand));
    show();
    answer(); // last: a page that fails to draw falls silent, and so counts as lost
  },
};

function answer() {
  if (!state) return;
  if (document.hidden || !document.hasFocus()) robot.device?.letGo();
  link.send("beat", { axes: robot.device?.axes() ?? null });
}

function stop() {
  link.stop();
  cutUntil = 0;
  robot?.device?.letGo();
}

const pressOnPad = (key) => (key === "s" ? stop() : card.press(key));

function showBanner(tone, title, detail) {
  document.body.dataset.tone = tone;
  write(find("#state"), title);
  write(find("#detail"), detail);
  write(find("title"), `${title} · ${robot?.name ?? "Rollwright"}`);
}

function show() {
  const yours = state.control === "yours";
  const stopKeys = verdict.typing && state.resting ? "Esc" : "Space, S or Esc";
  showBanner(state.tone, state.title, state.detail);
  write(find("#stop-keys"), document.hasFocus() ? stopKeys : "Click: keys go to another window");
  for (const fact of ["task", "episode", "success", "clock", "torque"]) write(find(`#${fact}`), state[fact] || "–");
  find("#used").value = state.used;
  find("#park").disabled = !yours || state.halted;
  find("#cut").disabled = !yours;
  const cutting = yours && performance.now() < cutUntil;
  verdict.show(state);
  const own = cutting ? CUT : verdict.typing ? TYPING : verdict.correcting && correction(verdict.correcting, robot.rubric);
  card.show(own || offerFor(state, prompt, robot.device?.missing, robot.rubric));
  card.showMotion(own ? null : prompt, robot.joints.joints);
  robot.cameras.overlay(prompt?.scene);
  robot.joints.show(state.position, state.target, prompt?.motion);
  robot.cameras.show();
  robot.values.show(state);
}

function lose(reason) {
  state = null;
  cutUntil = 0;
  showBanner("lost", "No connection", `This page can't stop the arm, and shows nothing live. ${reason}`);
  write(find("#stop-keys"), "Not connected");
  const hint = "Use the terminal or the emergency stop. A server that has started again has a new address.";
  card.show({ name: "lost", question: "Trying to reach the server…", hint, choices: [] });
  card.showMotion(null);
  verdict.show(null);
  robot?.cameras.overlay();
  find("#park").disabled = find("#cut").disabled = true;
  for (const fact of ["clock", "torque"]) write(find(`#${fact}`), "–");
  robot?.device?.drive(false);
  robot?.joints.show(null, null, null);
  robot?.cameras.blank();
}

function press(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if ((STOP_KEYS.includes(key) || event.code === "KeyS") && !verdict.isText(event)) {
    if (event.target !== find("#text")) event.preventDefault();
    if (!event.repeat || !state?.stopped) stop();
    return;
  }
  if (event.repeat && key === "Enter") event.preventDefault();
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || key === "Shift") return;
  if (key === "Enter" && event.target.matches("button, summary")) return; // reached with Tab
  if (card.press(key)) return event.preventDefault();
  if (performance.now() < cutUntil) cutUntil = 0;
  else if (verdict.correcting) verdict.mark(null);
  else if (verdict.press(key, event)) return;
  else if (key === "a") find("#all-rows").toggleAttribute("open");
  else if (!find("#power").hidden) ({ h: find("#park"), t: find("#cut") })[key]?.click();
}

addEventListener("keydown", press);
addEventListener("keyup", (event) => event.key === " " && event.preventDefault()); // or it clicks a button
find("#stop").addEventListener("pointerdown", stop);
find("#stop").addEventListener("click", ({ detail }) => detail === 0 && stop()); // without a pointer
find("#park").addEventListener("click", () => link.send("park"));
find("#cut").addEventListener("click", () => {
  cutUntil = performance.now() + CUT_MS;
  show();
});
// A clicked button takes no focus, or the next Enter would press it again.
addEventListener("mousedown", (event) => event.target.closest("button, summary") && event.preventDefault());

for (const type of ["blur", "visibilitychange", "pagehide", "gamepaddisconnected"]) {
  addEventListener(type, () => (robot?.device?.letGo(), answer()));
}
addEventListener("contextmenu", ({ defaultPrevented }) => defaultPrevented || (robot?.device?.letGo(), answer()));

// A tablet that goes to sleep is a lost console. A browser may refuse, and then the page works as well.
const stayAwake = () => document.hidden || navigator.wakeLock?.request().catch(() => {});
addEventListener("visibilitychange", stayAwake);
stayAwake();
