import { appendFileSync, readdirSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, onTestFinished, test } from 'vitest'
import { outputDir } from '../../src/supervisor/layout.ts'
import { keptSegments, segmentBytes } from '../../src/supervisor/output/format.ts'
import { type OutputChunk, type ReadOptions, readOutput } from '../../src/supervisor/output/reader.ts'
import { OutputWriter } from '../../src/supervisor/output/writer.ts'
import { tempFolder } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { sh, testNode } from './node.ts'

async function collect(chunks: AsyncIterable<OutputChunk>) {
  const all: OutputChunk[] = []
  for await (const chunk of chunks) all.push(chunk)
  return all
}

const textOf = (chunks: OutputChunk[]) => Buffer.concat(chunks.map(({ bytes }) => bytes)).toString('latin1')

function setUp(dir = tempFolder(), id = 'a') {
  const folder = outputDir(dir, id)
  const writer = new OutputWriter(folder)
  onTestFinished(() => writer.close())
  return {
    folder,
    writer,
    write: (text: string, stream: 'stdout' | 'stderr' = 'stdout') => writer.write(stream, Buffer.from(text, 'latin1')),
    read: (options?: ReadOptions) => collect(readOutput(dir, id, options)),
    follow: (options?: ReadOptions) => readOutput(dir, id, { follow: true, ...options })[Symbol.asyncIterator](),
  }
}

test('following a workload across rotations loses and repeats no line', async () => {
  const node = testNode()
  const launch = launchOf(sh('seq 1 1000000'))
  const ended = new AbortController()
  const following = collect(readOutput(node.dir, launch.id, { follow: true, ended: ended.signal }))
  await node.runtime.start(launch)
  await node.runtime.wait(launch)
  ended.abort()
  const lines = textOf(await following).split('\n')
  expect(lines).toHaveLength(1_000_001)
  expect(lines.findIndex((line, index) => line !== `${index + 1}`)).toBe(1_000_000)
  expect(readdirSync(outputDir(node.dir, launch.id)).length).toBeGreaterThan(2)
})

test('bytes come back unchanged, by stream and in order, and a cursor resumes after its chunk', async () => {
  const { write, read } = setUp()
  write('\0\xff\r')
  write('\xc3', 'stderr')
  write('\n')
  const chunks = await read()
  expect(chunks.map((chunk) => [chunk.stream, textOf([chunk])])).toEqual([
    ['stdout', '\0\xff\r'],
    ['stderr', '\xc3'],
    ['stdout', '\n'],
  ])
  expect(await read({ from: chunks[0]?.cursor })).toEqual(chunks.slice(1))
  await expect(read({ from: -1 })).rejects.toThrow('whole numbers')
})

test.each([undefined, 2])(
  'without follow, a reading with tail %s ends where the output did as it began',
  async (tail) => {
    const { write, follow } = setUp()
    write('one\n')
    write('two\n')
    const reader = follow({ follow: false, tail })
    const first = await reader.next()
    write('late\n')
    expect(textOf([first.value, ...(await collect({ [Symbol.asyncIterator]: () => reader }))])).toBe('one\ntwo\n')
  },
)

test('tail gives the last lines, however they were cut into writes', async () => {
  const dir = tempFolder()
  let runs = 0
  const pieces = fc.array(fc.string({ unit: fc.constantFrom('a', 'b', '\n'), maxLength: 6 }), { maxLength: 6 })
  const property = fc.asyncProperty(pieces, fc.nat(6), async (texts, tail) => {
    const { write, read, writer } = setUp(dir, `run${runs++}`)
    for (const text of texts) write(text)
    writer.close()
    const lines = texts.join('').match(/[^\n]*\n|[^\n]+/g) ?? []
    expect(textOf(await read({ tail }))).toBe(tail === 0 ? '' : lines.slice(-tail).join(''))
  })
  await fc.assert(property, { seed: 1, numRuns: 200 })
})

test('output stays within its bound, and a reader that fell behind is told of the gap once', async () => {
  const { folder, write, follow, read } = setUp()
  write('first\n')
  const ended = new AbortController()
  const reader = follow({ ended: ended.signal })
  expect((await reader.next()).value.gap).toBeUndefined()
  write(`${'x'.repeat((keptSegments + 2) * segmentBytes)}\nlast\n`)
  const sizes = readdirSync(folder).map((name) => statSync(join(folder, name)).size)
  expect(sizes).toHaveLength(keptSegments)
  expect(Math.max(...sizes)).toBeLessThanOrEqual(segmentBytes)
  ended.abort()
  const rest = await collect({ [Symbol.asyncIterator]: () => reader })
  expect(rest.flatMap(({ gap }, index) => (gap ? index : []))).toEqual([0])
  expect(textOf(rest).slice(-7)).toBe('x\nlast\n')
  expect(await read({ tail: 1 })).toEqual([
    { stream: 'stdout', bytes: Buffer.from('last\n'), cursor: rest.at(-1)?.cursor },
  ])
})

test.each([
  ['half a frame', Buffer.from([1, 0, 0, 0, 9, 65])],
  ['zeros', Buffer.alloc(100)],
])('%s at the end of a file is not read, and the next attempt writes over it', async (_, junk) => {
  const { folder, writer, write, read } = setUp()
  write('one\n')
  writer.close()
  appendFileSync(join(folder, '0.v1'), junk)
  expect(textOf(await read())).toBe('one\n')
  write('two\n')
  expect(textOf(await read())).toBe('one\ntwo\n')
})

test.each(['aborted', 'removed'])('a follower wakes for new output, and finishes when %s', async (how) => {
  const { folder, writer, write, follow } = setUp()
  const abort = new AbortController()
  const reader = follow({ signal: abort.signal })
  for (const text of ['one', 'two']) {
    const next = reader.next()
    write(text)
    expect(textOf([(await next).value])).toBe(text)
  }
  writer.close()
  const last = reader.next()
  if (how === 'aborted') abort.abort()
  else rmSync(folder, { recursive: true })
  expect((await last).done).toBe(true)
})
