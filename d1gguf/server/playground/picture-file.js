// A file, checked and turned into a picture that the server can read.

import { element } from "./dom.js";

const MOST_MEGABYTES = 24; // in base64, that fills a request
const UNSIZED_PIXELS = 512;

// The server's formats, by how their files begin: a name or a media type can be wrong or missing.
const FORMATS = [
  { type: "png", start: /^\x89PNG/, everyBrowserDraws: true },
  { type: "jpeg", start: /^\xff\xd8\xff/, everyBrowserDraws: true },
  { type: "gif", start: /^GIF8/, everyBrowserDraws: true },
  { type: "webp", start: /^RIFF.{4}WEBP/s, everyBrowserDraws: true },
  { type: "bmp", start: /^BM/, everyBrowserDraws: true },
  { type: "avif", start: /^.{4}ftyp.*avi[fs]/s },
  { type: "tiff", start: /^(II[*+]\0|MM\0[*+])/ },
  { type: "x-portable-anymap", start: /^P[1-6f]\s/ },
];

/** Gives { name, url, drawable }, or throws an error that completes "The file …". */
export async function readPicture(file) {
  if (file.size > MOST_MEGABYTES * 2 ** 20) throw new Error(`is over ${MOST_MEGABYTES} MB`);
  const bytes = await file.arrayBuffer().catch(() => Promise.reject(new Error("cannot be opened")));
  const opening = String.fromCharCode(...new Uint8Array(bytes.slice(0, 32)));
  const format = FORMATS.find(({ start }) => start.test(opening));
  const type = format ? `image/${format.type}` : file.type;
  const url = await dataUrl(new Blob([bytes], { type }));
  const image = element("img", { src: url });
  const drawable = await image.decode().then(() => true, () => false);

  if (!drawable && !format) throw new Error("is not a picture such as a JPEG, PNG or WebP");
  if (!drawable && format.everyBrowserDraws) throw new Error("is damaged, or not a picture");
  if (format) return { name: file.name, url, drawable };
  return { name: `${file.name} (as PNG)`, url: asPng(image), drawable };
}

function dataUrl(blob) {
  return new Promise(resolve => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });
}

/** For what only the browser reads, such as SVG. */
function asPng(image) {
  const width = image.naturalWidth || UNSIZED_PIXELS;
  const height = image.naturalHeight || UNSIZED_PIXELS;
  const canvas = element("canvas", { width, height });
  try {
    canvas.getContext("2d").drawImage(image, 0, 0, width, height);
    return canvas.toDataURL("image/png");
  } catch {
    throw new Error("cannot be converted to PNG");
  }
}
