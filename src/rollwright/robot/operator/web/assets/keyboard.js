// Jogging with the arrow keys, or with the buttons beside each joint.

import { find, write } from "./dom.js";

// A key's release can get lost. So a key counts only while the keyboard repeats it.
const FIRST_REPEAT_MS = 800;
const REPEAT_MS = 250;
const FINE = 0.25;
const ARROWS = { ArrowLeft: -1, ArrowRight: 1 };

export class Keyboard {
  help = "Hold − or +, or choose a joint with ↑ ↓ or its digit and hold ← or →. Shift is slower.";
  missing = "";
  #rows;
  #driving = false;
  #chosen = 0;
  #key = null; // { name, until }
  #fine = false;
  #pointers = new Map(); // id to { joint, sign, button }

  constructor({ rows }, changed, signal) {
    this.#rows = rows;
    const on = (target, type, handle) => target.addEventListener(type, (event) => (handle(event), changed()), { signal });
    on(window, "keydown", (event) => this.#press(event));
    on(window, "keyup", ({ key, shiftKey }) => {
      this.#fine = shiftKey;
      if (key === this.#key?.name) this.#key = null;
    });
    for (const type of ["pointerup", "pointercancel"]) on(window, type, ({ pointerId }) => this.#lift(pointerId));
    rows.forEach((row, joint) => {
      write(find(".digit", row), joint < 9 ? String(joint + 1) : "");
      for (const [button, sign] of [[find(".less", row), -1], [find(".more", row), 1]]) {
        on(button, "pointerdown", (event) => {
          if (!this.#driving || event.button !== 0) return;
          button.releasePointerCapture(event.pointerId); // so that a finger that slides off leaves it
          this.#choose(joint);
          this.#pointers.set(event.pointerId, { joint, sign, button });
          button.classList.add("held");
        });
        on(button, "pointerleave", ({ pointerId }) => this.#lift(pointerId));
        on(button, "pointermove", ({ pointerId, buttons }) => buttons & 1 || this.#lift(pointerId));
        on(button, "contextmenu", (event) => event.preventDefault()); // a long touch
      }
    });
  }

  drive(driving) {
    this.#driving = driving;
    if (!driving) this.letGo();
    this.#rows.forEach((row, joint) => {
      row.classList.toggle("chosen", driving && joint === this.#chosen);
      for (const button of row.querySelectorAll("button")) button.disabled = !driving;
    });
  }

  letGo() {
    this.#key = null;
    for (const id of this.#pointers.keys()) this.#lift(id);
  }

  axes() {
    if (this.#key && performance.now() > this.#key.until) this.#key = null;
    const axes = this.#rows.map(() => 0);
    if (this.#key) axes[this.#chosen] += ARROWS[this.#key.name];
    for (const { joint, sign } of this.#pointers.values()) axes[joint] += sign;
    return axes.map((axis) => Math.sign(axis) * (this.#fine ? FINE : 1));
  }

  #press(event) {
    const { key, repeat } = event;
    this.#fine = event.shiftKey;
    if (event.metaKey || event.ctrlKey || event.altKey) return this.letGo(); // the system may keep the key-up
    if (!this.#driving) return;
    if (key.startsWith("Arrow")) event.preventDefault();
    if (repeat) {
      if (key === this.#key?.name) this.#key.until = performance.now() + REPEAT_MS;
    } else if (key in ARROWS) {
      this.#key = { name: key, until: performance.now() + FIRST_REPEAT_MS };
    } else if (key === "ArrowUp" || key === "ArrowDown") {
      this.#choose(this.#chosen + (key === "ArrowUp" ? -1 : 1));
    } else if (/^Digit[1-9]$/.test(event.code)) {
      this.#choose(Number(event.code.at(-1)) - 1);
    }
  }

  // A key that is down never moves on to another joint.
  #choose(joint) {
    this.#key = null;
    if (joint in this.#rows) this.#chosen = joint;
  }

  #lift(id) {
    this.#pointers.get(id)?.button.classList.remove("held");
    this.#pointers.delete(id);
  }
}
