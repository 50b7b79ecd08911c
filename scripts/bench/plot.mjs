// Draws the time from request to running of every sample, as one cumulative curve for each system.

import { rounded } from './report.mjs'
import { quantile } from './starts.mjs'

/** @import { Figures } from './report.mjs' */

/** @type {Record<string, string>} */
const colours = { Berth: '#0b63c5', Nomad: '#b4530a', floor: '#2e7d4f', spawn: '#5f6670' }
const [width, height, left, right, top, bottom] = [720, 300, 56, 700, 52, 256]
const ticksMs = [1, 3, 10, 30, 100, 300, 1000, 3000]
/** @param {number} ms */
const x = (ms) =>
  (left + (right - left) * Math.min(1, Math.max(0, Math.log(ms) / Math.log(Math.max(...ticksMs))))).toFixed(1)
/** @param {number} share */
const y = (share) => (bottom - (bottom - top) * share).toFixed(1)
/** @type {(x: number | string, y: number | string, text: number | string, more?: string) => string} */
const label = (atX, atY, text, more = '') => `<text x="${atX}" y="${atY}" ${more}>${text}</text>`

/** @param {[string, Figures]} system */
function curve([name, { samplesMs }]) {
  if (!samplesMs) return []
  const steps = samplesMs.toSorted((a, b) => a - b).map((ms, at) => `H${x(ms)}V${y((at + 1) / samplesMs.length)}`)
  const medianMs = quantile(samplesMs, 0.5)
  const style = `fill="${colours[name]}" font-weight="bold"`
  return [
    `<path d="M${x(Math.min(...samplesMs))} ${y(0)}${steps.join('')}" fill="none" stroke="${colours[name]}" stroke-width="2"/>`,
    label(Number(x(medianMs)) + 10, y(0.42), name, style),
    label(Number(x(medianMs)) + 10, y(0.34), `${rounded(medianMs)} ms`, style),
  ]
}

/** @param {Record<string, Figures>} figures */
export function plotOf(figures) {
  const title = 'Share of workloads that are running, by time since the request'
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13">`,
    `<title>${title}</title>`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    label(left, 28, title, 'font-size="15" font-weight="bold"'),
    ...ticksMs.map(
      (ms) =>
        `<path d="M${x(ms)} ${top}V${bottom}" stroke="#ddd"/>${label(x(ms), bottom + 18, ms, 'text-anchor="middle"')}`,
    ),
    ...[0, 0.5, 1].map(
      (share) =>
        `<path d="M${left} ${y(share)}H${right}" stroke="#ddd"/>${label(left - 8, Number(y(share)) + 4, `${share * 100} %`, 'text-anchor="end"')}`,
    ),
    label(
      (left + right) / 2,
      bottom + 36,
      'milliseconds, on a logarithmic scale; the labels are medians',
      'text-anchor="middle"',
    ),
    ...Object.entries(figures).flatMap(curve),
    '</svg>\n',
  ].join('\n')
}
