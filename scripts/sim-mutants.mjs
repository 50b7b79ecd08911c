// Shows that the simulator can fail: removes one rule at a time from a scratch copy of the source, and expects a failure.
// With `--runs K` each mutant meets K random seeds in place of its scenario, which shows what chance alone finds.
// With `--match` nothing is run: it only checks that each mutant still matches one place in the source.
import { spawnSync } from 'node:child_process'
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { mutants } from './mutants.mjs'
import { bundleSimulator, root, scratchFolder } from './sim-bundle.mjs'

const { values, positionals } = parseArgs({
  options: { runs: { type: 'string' }, match: { type: 'boolean' } },
  allowPositionals: true,
})
const chosen = mutants.filter(({ name }) => positionals.length === 0 || positionals.some((text) => name.includes(text)))

/**
 * @param {string} source
 * @param {(typeof mutants)[number]} mutant
 */
function mutate(source, { name, file, from, to }) {
  const tokens = (from.match(/\w+|\S/g) ?? []).map((token) => token.replace(/\W/, '\\$&'))
  const pattern = new RegExp(tokens.join('[\\s,]*'), 'g')
  const found = source.match(pattern)?.length ?? 0
  if (found !== 1)
    throw new Error(`The mutant "${name}" matches ${found} places in ${file}. Mend it in scripts/mutants.mjs`)
  return source.replace(pattern, () => to)
}

for (const mutant of chosen) mutate(readFileSync(join(root, mutant.file), 'utf8'), mutant)
if (values.match) process.exit(0)

const scratch = scratchFolder()
for (const folder of ['src', 'test/sim']) cpSync(join(root, folder), join(scratch, folder), { recursive: true })
let caught = 0
for (const mutant of chosen) {
  const path = join(scratch, mutant.file)
  const source = readFileSync(path, 'utf8')
  writeFileSync(path, mutate(source, mutant))
  const args = values.runs ? ['--runs', values.runs] : ['--scenario', mutant.scenario]
  const bundle = await bundleSimulator(scratch, scratch, undefined, { real: !values.runs })
  const { status, stdout } = spawnSync(process.execPath, [bundle, ...args], {
    encoding: 'utf8',
  })
  writeFileSync(path, source)
  const why = stdout.split('\n')[values.runs ? 0 : 1] ?? ''
  // A mutant that cannot even run has shown nothing.
  const isCaught =
    status === 1 && why !== '' && !/ReferenceError|TypeError|is not defined|is not a function/.test(stdout)
  caught += Number(isCaught)
  console.log(`${isCaught ? 'caught  ' : 'SURVIVED'}  ${mutant.name}: ${why.slice(0, 110)}`)
}
console.log(`mutants: ${caught} caught, ${chosen.length - caught} survived`)
process.exit(caught === chosen.length && caught > 0 ? 0 : 1)
