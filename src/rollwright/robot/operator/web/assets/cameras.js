// We ask for each set of frames, so none queues up, and we know the most that each can have aged.

import { copy, find, make, write } from "./dom.js";
import { connect } from "./link.js";

const STALE_MS = 1000;
const RETRY_MS = 1000;

find("#blend input").addEventListener("input", ({ target }) => {
  find("#cameras").style.setProperty("--earlier", target.value / 100);
});

export class Cameras {
  #cameras = new Map(); // name to { figure, canvas, takenAt }
  #paced;
  #socket = null;
  #earlier;
  #askedAt = null;
  #openedAt = -Infinity;
  #drawing = Promise.resolve();

  constructor(cameras, paced) {
    this.#paced = paced;
    const figures = cameras.map(({ name, label }) => {
      const figure = copy("#camera");
      const canvas = Object.assign(find("canvas", figure), { ariaLabel: label });
      write(find(".name", figure), label);
      this.#cameras.set(name, { figure, canvas, takenAt: -Infinity });
      return figure;
    });
    const section = find("#cameras");
    section.replaceChildren(...figures);
    section.hidden = !cameras.length;
    const across = Math.ceil(Math.sqrt(cameras.length)) || 1;
    find("#watching").style.setProperty("--across", across);
    section.classList.toggle("leaves-room", cameras.length % across > 0);
    section.style.setProperty("--across-narrow", Math.min(cameras.length, 3));
  }

  // Called with each state.
  show() {
    if (!this.#socket && this.#cameras.size && performance.now() - this.#openedAt > RETRY_MS) this.#open();
    this.#ask();
    this.#label();
  }

  // Lays each camera's frame of an earlier episode, as a JPEG in base64, over the live one.
  overlay(earlier) {
    if (earlier === this.#earlier) return;
    this.#earlier = earlier;
    for (const [name, { figure, canvas }] of this.#cameras) {
      find(".earlier", figure)?.remove();
      if (!earlier?.[name]) continue;
      const layer = Object.assign(make("canvas", "", "earlier"), { ariaLabel: "The earlier episode's first frame" });
      canvas.after(layer);
      createImageBitmap(new Blob([Uint8Array.from(atob(earlier[name]), (byte) => byte.charCodeAt(0))])).then((picture) => {
        Object.assign(layer, { width: picture.width, height: picture.height }).getContext("2d").drawImage(picture, 0, 0);
        picture.close();
      });
    }
    find("#blend").hidden = !find(".earlier");
  }

  blank() {
    this.#socket?.close();
    this.#socket = null;
    for (const camera of this.#cameras.values()) {
      camera.canvas.getContext("2d").clearRect(0, 0, camera.canvas.width, camera.canvas.height);
      camera.takenAt = -Infinity;
    }
    this.#label();
  }

  #open() {
    const socket = (this.#socket = connect("cameras"));
    this.#openedAt = performance.now();
    this.#askedAt = null;
    socket.binaryType = "arraybuffer";
    socket.onclose = () => socket === this.#socket && this.blank();
    let heading;
    socket.onmessage = ({ data }) => {
      if (typeof data === "string") heading = JSON.parse(data);
      else this.#drawing = this.#drawing.then(() => this.#receive(socket, heading, data)).catch(() => socket.close());
    };
  }

  #ask() {
    if (this.#askedAt !== null || document.hidden || this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#askedAt = performance.now();
    const [{ canvas }] = this.#cameras.values(); // all are equally wide
    this.#socket.send(Math.round(canvas.clientWidth * devicePixelRatio));
  }

  // The next set is made while we draw this one. `taken_s` counts from when our question reached the server.
  async #receive(socket, heading, jpegs) {
    if (socket !== this.#socket) return;
    const askedAt = this.#askedAt;
    this.#askedAt = null;
    this.#ask();
    let end = 0;
    const decode = ({ bytes }) => createImageBitmap(new Blob([jpegs.slice(end, (end += bytes))]));
    const pictures = await Promise.all(heading.map(decode));
    if (socket === this.#socket) {
      heading.forEach(({ name, taken_s }, index) => this.#draw(name, pictures[index], askedAt + 1000 * taken_s));
      this.#label();
    }
    for (const picture of pictures) picture.close();
  }

  #draw(name, picture, takenAt) {
    const { canvas } = Object.assign(this.#cameras.get(name), { takenAt });
    const { width, height } = picture;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d").drawImage(picture, 0, 0);
  }

  // A simulator that waits for its client has an old picture, and a true one.
  #label() {
    for (const { figure, takenAt } of this.#cameras.values()) {
      const age = performance.now() - takenAt;
      const covered = age === Infinity || (age > STALE_MS && this.#paced);
      figure.classList.toggle("old", age > STALE_MS);
      figure.classList.toggle("covered", covered);
      const old = age === Infinity ? "no picture" : `${Math.round(age / 1000)} s old`;
      write(find(".age", figure), age > STALE_MS ? old : "live");
    }
  }
}
