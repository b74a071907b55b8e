// An episode's numbers: unpacking them, and drawing them on canvases.
"use strict";

// Undoes `pack` in viewer/packing.py. A line has `low` and `high`, which differ only where it was thinned.
async function unpackLines({ packed, stride, points }) {
  const zipped = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const n = planes.length / 4;
  const bits = new Int32Array(n);
  for (let k = 0, sum = 0; k < n; k++) {
    bits[k] = sum = (sum + (planes[k] | (planes[n + k] << 8) | (planes[2 * n + k] << 16) | (planes[3 * n + k] << 24))) | 0;
  }
  const values = new Float32Array(bits.buffer);
  const row = (k) => values.subarray(k * points, (k + 1) * points);
  return (k) => (stride > 1 ? { low: row(2 * k), high: row(2 * k + 1), stride } : { low: row(k), high: row(k), stride });
}

// The stretches of ticks [from, to) in which a line of flags is set.
function spansOf({ high, stride }, length) {
  const spans = [];
  high.forEach((set, k) => {
    if (!set) return;
    if (!high[k - 1]) spans.push([k * stride, 0]);
    spans.at(-1)[1] = Math.min((k + 1) * stride, length);
  });
  return spans;
}

const digits = (value, count = 5) => {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "none" : String(value);
  const rounded = Number(value.toPrecision(count));
  return rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e7) ? rounded.toExponential() : String(rounded);
};

function valueAt({ low, high, stride }, tick) {
  const k = Math.floor(tick / stride);
  return Object.is(low[k], high[k]) ? digits(low[k]) : `${digits(low[k], 4)} to ${digits(high[k], 4)}`;
}

// A canvas whose width is the ticks from `from` to `to`. Tick t is the stretch from t to t + 1.
class Strip {
  constructor(canvas, [from, to]) {
    const { clientWidth, clientHeight } = canvas;
    Object.assign(canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    Object.assign(this, { from, to, width: clientWidth, height: clientHeight, pen: canvas.getContext("2d") });
    this.style = getComputedStyle(canvas);
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${this.style.fontFamily}`;
  }

  x(tick) {
    return ((tick - this.from) / (this.to - this.from)) * this.width;
  }

  use(name, alpha = 1) {
    this.pen.fillStyle = this.pen.strokeStyle = this.style.getPropertyValue(`--${name}`);
    this.pen.globalAlpha = alpha;
  }

  // At least two pixels wide, so that one tick in a long episode shows.
  shade(spans, name, alpha) {
    this.use(name, alpha);
    this.pen.beginPath();
    for (const [from, to] of spans) {
      const width = Math.max(this.x(to) - this.x(from), 2);
      this.pen.rect(this.x((from + to) / 2) - width / 2, 0, width, this.height);
    }
    this.pen.fill();
  }

  rules(ticks) {
    this.use("muted", 0.7);
    for (const tick of ticks) for (let y = 0; y < this.height; y += 6) this.pen.fillRect(this.x(tick), y, 1, 3);
  }

  // The scale is that of the ticks in view.
  lines(lines) {
    const range = ({ low, stride }) => [Math.floor(this.from / stride), Math.min(Math.ceil(this.to / stride), low.length)];
    let [least, most] = [Infinity, -Infinity];
    for (const line of lines) {
      for (let [k, end] = range(line); k < end; k++) {
        if (Number.isFinite(line.low[k])) least = Math.min(least, line.low[k]);
        if (Number.isFinite(line.high[k])) most = Math.max(most, line.high[k]);
      }
    }
    if (least > most) return [];
    const y = (value) => 3 + (this.height - 6) * (most > least ? (most - value) / (most - least) : 0.5);
    const { pen } = this;
    pen.lineJoin = pen.lineCap = "round";
    for (const line of lines) {
      this.use(line.role);
      pen.lineWidth = line.role === "measured" ? 1.2 : 1.7;
      pen.beginPath();
      for (let [k, end] = range(line), joined = false; k < end; k++) {
        const x = this.x((k + 0.5) * line.stride);
        const finite = Number.isFinite(line.low[k]);
        if (finite && !joined) pen.moveTo(x - 0.1, y(line.low[k])); // a lone point is a dot
        if (finite) pen.lineTo(x, y(line.low[k]));
        if (finite && line.stride > 1) pen.lineTo(x, y(line.high[k]));
        joined = finite;
      }
      pen.stroke();
    }
    const label = (value) => (Math.abs(value) < 1e-4 * (most - least) ? 0 : value); // as near as the scale shows
    return (most > least ? [most, least] : [most]).map(label);
  }

  subtasks(subtasks, length) {
    subtasks.forEach(({ tick, text }, k) => {
      const [left, right] = [Math.max(this.x(tick), 0), this.x(subtasks[k + 1]?.tick ?? length)];
      if (right <= left) return;
      this.pen.save();
      this.pen.beginPath();
      this.pen.rect(left, 0, Math.max(right - left - 1, 1), this.height);
      this.pen.clip();
      this.use("subtask", k % 2 ? 0.35 : 0.2);
      this.pen.fill();
      this.use("text");
      this.pen.fillText(text, left + 4, this.height - 4);
      this.pen.restore();
    });
  }

  // Round times along the width.
  seconds(fps) {
    const rough = ((this.to - this.from) / fps / Math.max(this.width, 1)) * 64;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
    this.use("muted");
    for (let k = Math.ceil(this.from / fps / step); k * step * fps < this.to; k++) {
      const [x, text] = [this.x(k * step * fps + 0.5), `${digits(k * step)} s`];
      this.pen.fillRect(x, 3, 1, this.height);
      if (x + 4 + this.pen.measureText(text).width < this.width) this.pen.fillText(text, x + 4, 12);
    }
  }
}
