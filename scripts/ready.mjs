// Installs and builds whatever is missing or out of date, so that one command works on a fresh clone.
import { spawnSync } from 'node:child_process'
import { chmodSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))

function run(command, ...args) {
  // Progress goes to stderr: stdout belongs to the command that follows.
  const { status, error } = spawnSync(command, args, { stdio: ['ignore', 2, 2] })
  if (error) console.error(`Could not run ${command}: ${error.message}`)
  if (status !== 0) process.exit(status ?? 1)
}

const changedAt = (path) => (existsSync(path) ? statSync(path).mtimeMs : 0)

if (
  !existsSync('node_modules/.bin/tsc') ||
  changedAt('package-lock.json') > changedAt('node_modules/.package-lock.json')
) {
  run('npm', 'ci', '--include=dev', '--ignore-scripts', '--loglevel=error')
}

const sources = ['tsconfig.json', ...readdirSync('src', { recursive: true }).map((path) => join('src', path))]
if (process.argv.includes('--force') || sources.some((path) => changedAt(path) > changedAt('dist/.built'))) {
  rmSync('dist', { recursive: true, force: true })
  run('node_modules/.bin/tsc')
  if (existsSync('dist/cli/main.js')) chmodSync('dist/cli/main.js', 0o755)
  writeFileSync('dist/.built', '')
}
