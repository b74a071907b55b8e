// One camera of an episode: a video that shows the frame of a given time, or says why it can't.
"use strict";

// What `canPlayType` calls each codec.
const CODEC_TYPES = { h264: "avc1.42E01E", hevc: "hvc1.1.6.L93.B0", av1: "av01.0.04M.08", vp9: "vp09.00.10.08", mpeg4: "mp4v.20.8" };

class Camera {
  constructor(spec) {
    this.spec = spec;
    this.cover = make("p", "cover");
    this.badge = make("span", "badge");
    this.screen = make("div", "screen", this.cover, this.badge);
    this.element = make("figure", "camera", this.screen, make("figcaption", "", spec.name));
    if (spec.problem) this.fail(spec.problem);
    else this.load();
  }

  load() {
    const video = (this.video = make("video"));
    Object.assign(video, { muted: true, playsInline: true, preload: "auto", src: this.spec.src });
    this.screen.style.aspectRatio = `${this.spec.width} / ${this.spec.height}`;
    this.screen.prepend(video);
    video.onerror = () => this.cannotPlay();
    // A file with sound loads even if its pictures can't be decoded.
    video.onloadedmetadata = () => (video.videoWidth ? this.catchUp() : this.cannotPlay());
    video.onseeked = () => this.catchUp();
    // A file that doesn't start at zero reports too short a duration at first, which cuts a seek short.
    video.ondurationchange = () => {
      this.sought = null;
      this.catchUp();
    };
    const presented = (_, frame) => {
      this.shown = frame.mediaTime;
      this.catchUp();
      video.requestVideoFrameCallback(presented);
    };
    video.requestVideoFrameCallback?.(presented);
  }

  cannotPlay() {
    const { codec, file, src } = this.spec;
    const known = Object.hasOwn(CODEC_TYPES, codec);
    const refused = known && !this.video.canPlayType(`video/mp4; codecs="${CODEC_TYPES[codec]}"`);
    this.fail(
      refused
        ? `This browser can't play ${codec} video. Try another browser, or a video player.`
        : "This video did not load. The page was moved away from it, or this browser can't play its format.",
    );
    if (!file) return;
    const link = Object.assign(make("a", "", file), { href: src });
    this.cover.append(make("small", "", link, `, from ${this.spec.start.toFixed(2)} s`));
  }

  fail(why) {
    this.close();
    this.screen.style.aspectRatio = "";
    this.screen.classList.add("broken");
    this.cover.textContent = why;
    this.element.ariaBusy = false;
  }

  // Shows the frame at `seconds` into the episode.
  show(seconds) {
    this.time = this.spec.start + seconds;
    if (!this.video) return;
    this.element.ariaBusy = true;
    this.video.pause();
    this.sought = null;
    this.catchUp();
  }

  // One seek at a time, to the latest time asked for: a drag must not cancel each before it shows.
  catchUp() {
    const { video } = this;
    if (!video?.readyState || video.seeking || !video.paused || this.time === undefined) return;
    if (this.sought !== this.time) {
      this.sought = this.time;
      // A browser shows the last frame that has begun, so aim well inside the nearest one.
      video.currentTime = this.time + 0.45 / this.spec.fps;
      if (video.seeking) return;
    }
    this.judge(this.shown ?? video.currentTime);
    this.element.ariaBusy = false;
  }

  // Another tick's picture must never pass for this one's.
  judge(shown) {
    const right = this.holds(this.time) && Math.abs(shown - this.time) < this.spec.reach;
    const why = this.seekable ? "The video has no frame for this tick." : "This server can't seek in videos. Open the page as a file.";
    this.cover.textContent = right ? "" : why;
  }

  get seekable() {
    return this.video.seekable.length > 0 && this.video.seekable.end(0) > 0;
  }

  // Past the clip's end lie the next episode's frames.
  holds(time) {
    return time + 0.45 / this.spec.fps < (this.spec.end ?? Infinity);
  }

  // Keeps playing near `seconds`. Returns where it really is, if it has pictures there.
  follow(seconds, speed) {
    const { video } = this;
    if (!video?.readyState) return null;
    const time = this.spec.start + seconds;
    if (!this.holds(time) || time >= video.duration || video.ended || !this.seekable) {
      this.show(seconds);
      return null;
    }
    this.cover.textContent = "";
    video.playbackRate = speed;
    const drift = Math.abs(video.currentTime - time);
    if (!video.seeking && drift > Math.max(0.15 * speed, 4 * this.spec.reach)) video.currentTime = time;
    // A pause before the first frame rejects the promise, and `onerror` hears of real failures.
    if (video.paused) video.play().catch(() => {});
    return video.currentTime - this.spec.start;
  }

  // A browser has few decoders, and frees one only when it is told to.
  close() {
    const { video } = this;
    if (!video) return;
    this.video = video.onerror = null;
    video.removeAttribute("src");
    video.load();
    video.remove();
  }
}
