// Reads image files, and shows a message's images.

import { h } from "../dom.js";

export function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

/** A pasted request may give an image's address. That is named and not fetched: the page asks no other host. */
export function imageView(url) {
  return url.startsWith("data:image/")
    ? h("img", { src: url, alt: "An attached image" })
    : h("span.badge", {}, `Image: ${url.slice(0, 60)}`);
}
