// Small curves: the client's pushed values, and the motion that a question asks about.

import { copy, find, write } from "./dom.js";

const POINTS = 200;
const WIDTH = 100;
const HEIGHT = 40;

function figureNamed(name) {
  const figure = copy("#curve");
  write(find(".name", figure), name);
  return figure;
}

const height = (value, low, high) => HEIGHT * (high > low ? (high - value) / (high - low) : 0.5);

// A null leaves a gap.
function draw(figure, values, low, high) {
  const steps = values.map((value, index) => {
    if (value === null) return "";
    const point = `${WIDTH * (values.length > 1 ? index / (values.length - 1) : 1)} ${height(value, low, high)}`;
    return (values[index - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
  });
  find(".line", figure).setAttribute("d", steps.join(""));
}

// Drawn within the joint's limits, so that a large move looks large. The dotted line is where it is now.
export function motionFigure(joint, { path, moves, remark }) {
  const figure = figureNamed(joint.name);
  const [low, high] = [Math.min(joint.low, ...path), Math.max(joint.high, ...path)];
  draw(figure, path, low, high);
  find(".rule", figure).setAttribute("d", `M0 ${height(path[0], low, high)}H${WIDTH}`);
  write(find(".value", figure), moves);
  write(find(".remark", figure), remark);
  return figure;
}

export class Values {
  #curves = new Map();

  constructor() {
    find("#values").replaceChildren();
  }

  show({ values, status, now }) {
    const ago = (at) => `${Math.round(now - at)} s ago`;
    find("#pushed").hidden = !values.length && !status;
    write(find("#status"), status ? `${status.text} (${ago(status.at)})` : "");
    for (const [name, { figure }] of this.#curves) {
      if (values.some((pushed) => pushed.name === name)) continue;
      figure.remove();
      this.#curves.delete(name);
    }
    for (const { name, value, text, at } of values) {
      if (!this.#curves.has(name)) {
        this.#curves.set(name, { figure: find("#values").appendChild(figureNamed(name)), points: [] });
      }
      const curve = this.#curves.get(name);
      if (curve.at !== at) {
        Object.assign(curve, { at, points: [...curve.points, value].slice(-POINTS) });
        const known = curve.points.filter((point) => point !== null);
        const [low, high] = [Math.min(...known), Math.max(...known)];
        draw(curve.figure, curve.points, low, high);
        curve.range = high > low ? `${+low.toPrecision(3)} to ${+high.toPrecision(3)}, ` : "";
      }
      write(find(".value", curve.figure), text);
      write(find(".remark", curve.figure), curve.range + ago(at));
    }
  }
}
