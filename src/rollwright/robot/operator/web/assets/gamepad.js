// Jogging with a gamepad. Numbers are those of the standard layout: https://w3c.github.io/gamepad/#remapping

import { find, write } from "./dom.js";

const DEAD_ZONE = 0.15;
const POLL_MS = 16; // a pad has no events, and its stop must not wait for the server's beat
const KEYS = { 0: "o", 9: "p", 1: "s" }; // the console's keys that these buttons stand for
const BUMPERS = { 4: -1, 5: 1 };

const pair = (less, more) => (pad) => pad.buttons[more].value - pad.buttons[less].value;
const STICKS = [
  { name: "left stick ↔", read: (pad) => pad.axes[0] },
  { name: "left stick ↕", read: (pad) => -pad.axes[1] },
  { name: "right stick ↕", read: (pad) => -pad.axes[3] },
  { name: "right stick ↔", read: (pad) => pad.axes[2] },
  { name: "cross ↕", read: pair(13, 12) },
  { name: "cross ↔", read: pair(14, 15) },
];
const TRIGGERS = { name: "triggers", read: pair(6, 7) };

const beyondDeadZone = (value) => (Math.sign(value) * Math.max(0, Math.abs(value) - DEAD_ZONE)) / (1 - DEAD_ZONE);

// The joints that the pad moves at one time: up to six and a gripper, so one of two arms.
function groupsOf(joints) {
  const groups = [new Map()];
  joints.forEach(({ gripper }, joint) => {
    const last = groups.at(-1);
    if (last.get(joint - 1) === TRIGGERS || (!gripper && last.size === STICKS.length)) groups.push(new Map());
    groups.at(-1).set(joint, gripper ? TRIGGERS : STICKS[groups.at(-1).size]);
  });
  return groups;
}

export class Gamepad {
  missing = "";
  #rows;
  #groups;
  #group = 0;
  #press;
  #index = null;
  #down = [];
  #driving = false;
  #centred = false; // a stick that was already pushed moves nothing

  constructor({ rows, joints }, press, signal) {
    this.#rows = rows;
    this.#groups = groupsOf(joints);
    this.#press = press;
    const polling = setInterval(() => this.#takeButtons(), POLL_MS);
    signal.addEventListener("abort", () => clearInterval(polling));
    this.help = `B or ○ stops, A or ✕ takes over, and Start hands back.${this.#groups.length > 1 ? " The bumpers choose other joints." : ""}`;
  }

  drive(driving) {
    this.#driving = driving;
    if (!driving) this.letGo();
    this.#rows.forEach((row, joint) => write(find(".stick", row), this.#groups[this.#group].get(joint)?.name ?? ""));
  }

  letGo() {
    this.#centred = false;
  }

  // Null without a pad.
  axes() {
    const pad = this.#pad();
    if (!pad) return null;
    this.#takeButtons(); // a hidden tab's timers are slow
    const axes = this.#rows.map((_, joint) => beyondDeadZone(this.#groups[this.#group].get(joint)?.read(pad) ?? 0));
    this.#centred ||= this.#driving && axes.every((axis) => axis === 0);
    return axes.map((axis) => (this.#centred ? axis : 0));
  }

  // No other pad stands in for the one that has the arm.
  #pad() {
    const pads = [...(navigator.getGamepads?.() ?? [])].filter((pad) => pad?.connected);
    const fits = ({ mapping, index }) => mapping === "standard" && (!this.#driving || (this.#index ?? index) === index);
    const pad = pads.find(fits);
    this.#index = pad?.index ?? (this.#driving ? this.#index : null);
    if (pad) this.missing = "";
    else if (pads.length) this.missing = "The browser does not know this gamepad's layout.";
    else if (isSecureContext) this.missing = "Connect a gamepad, and press one of its buttons.";
    else this.missing = "No gamepad. A browser may show one only over TLS, or on localhost.";
    if (!pad) this.letGo();
    return pad;
  }

  #takeButtons() {
    const before = this.#down;
    this.#down = this.#pad()?.buttons.map(({ pressed }) => pressed) ?? before;
    const pressed = (button) => this.#down[button] && !before[button];
    for (const [button, key] of Object.entries(KEYS)) if (pressed(button)) this.#press(key);
    for (const [button, step] of Object.entries(BUMPERS)) {
      if (!pressed(button)) continue;
      this.#group = (this.#group + step + this.#groups.length) % this.#groups.length;
      this.letGo();
    }
  }
}
