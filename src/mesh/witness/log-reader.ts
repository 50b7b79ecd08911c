import type { NodeId } from '../../model/node.ts'
import { backoffMs, pause } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { hasCode } from '../../util/errors.ts'
import { decompress, totalBytes } from '../../wire/compression.ts'
import { type Entries, type EntriesRequest, type Excerpt, linesSchema, readEntries } from '../../wire/witnessing.ts'
import type { Caller } from '../caller.ts'
import type { Dialer } from '../dialer.ts'
import type { Links } from '../links.ts'
import { PageSizer } from '../page-sizer.ts'
import { continued } from './log-pages.ts'

/** How long a read that has begun waits for its source to return. After that, a new export would use a mirror. */
const resumeMs = 60_000
const retryMs = { first: 200, cap: 2000 }

export interface LogReaderParts {
  links: Pick<Links, 'quality' | 'up'>
  dialer: Pick<Dialer, 'reach'>
  caller: Caller
}

/** Reads a log from another node, in pages that fit the link, and goes on where it was when a link breaks. */
export class LogReader {
  private readonly sizer: PageSizer

  constructor(
    private readonly env: Environment,
    private readonly parts: LogReaderParts,
  ) {
    this.sizer = new PageSizer(env.clock, parts.links)
  }

  /** Returns the index at which it ended, which is early if the source holds no more. */
  async *read(source: NodeId, excerpt: Excerpt, signal?: AbortSignal): AsyncGenerator<Uint8Array[], number> {
    let begun: Uint8Array = new Uint8Array()
    let { from } = excerpt
    for (let waitMs = 0; from < excerpt.to; waitMs = resumeMs) {
      const page = await this.fetch(source, { ...excerpt, from, offset: begun.length }, waitMs, signal)
      const lines = page.compressed ? continued(begun, decompress(page.compressed, linesSchema)) : page.lines
      if (page.cut && lines[0] && lines[0].length > begun.length) begun = lines[0]
      else if (page.next > from) {
        yield lines
        begun = new Uint8Array()
        from = page.next
      } else break
    }
    return from
  }

  /** It reconnects once in any case, and then for up to `waitMs`. */
  private async fetch(source: NodeId, asked: EntriesRequest, waitMs: number, signal?: AbortSignal): Promise<Entries> {
    const { caller, dialer } = this.parts
    const { clock, random } = this.env
    const dueMs = clock.now() + waitMs
    for (let tries = 0; ; tries++) {
      try {
        if (tries > 0) await dialer.reach(source)
        const call = async (): Promise<Entries> =>
          (await caller.call(source, readEntries, { ...asked, bytes: this.sizer.bytesFor(source) })).body
        return await this.sizer.timed(source, call, ({ compressed, lines }) => compressed?.length ?? totalBytes(lines))
      } catch (error) {
        const isOver = signal?.aborted || (tries > 0 && clock.now() >= dueMs)
        if (isOver || !hasCode(error, 'no-answer', 'unreachable', 'expired', 'busy')) throw error
        await pause(clock, backoffMs(random, tries, retryMs.first, retryMs.cap), signal)
      }
    }
  }
}
