// Each joint's measured position and target, within its limits.

import { copy, find, write } from "./dom.js";

const share = ({ low, high }, value) => Math.min(1, Math.max(0, (value - low) / (high - low)));

export class Joints {
  constructor(joints) {
    this.joints = joints;
    this.rows = joints.map((joint) => {
      const row = copy("#joint");
      write(find(".name", row), joint.name);
      write(find(".unit", row), joint.unit);
      write(find(".low", row), String(+joint.low.toPrecision(3)));
      write(find(".high", row), String(+joint.high.toPrecision(3)));
      find(".less", row).ariaLabel = `Lower ${joint.name}`;
      find(".more", row).ariaLabel = `Raise ${joint.name}`;
      return row;
    });
    find("#joints").replaceChildren(...this.rows);
    find("#arm").hidden = find("#power").hidden = !joints.length;
  }

  // Any of them may be null: unknown, or none.
  show(position, target, motion) {
    this.joints.forEach((joint, index) => {
      const row = this.rows[index];
      const place = (marker, number, value) => {
        find(marker, row).hidden = value === undefined;
        find(marker, row).style.left = `${100 * share(joint, value ?? joint.low)}%`;
        write(find(number, row), value?.toFixed(joint.decimals).replace(/^-([0.]+)$/, "$1") ?? "–");
      };
      place(".measured", ".now", position?.[index]);
      place(".target", ".goal", target?.[index]);
      const slack = (joint.high - joint.low) / 100;
      row.classList.toggle("outside", position?.[index] < joint.low - slack || position?.[index] > joint.high + slack);
      const swept = motion?.[index].path.map((value) => 100 * share(joint, value)) ?? [0];
      const [from, to] = [Math.min(...swept), Math.max(...swept)];
      Object.assign(find(".sweep", row).style, { left: `${from}%`, width: `${to - from}%` });
    });
  }
}
