import { spawnSync } from 'node:child_process'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Cluster } from './cluster.ts'

// test/vm runs `berth up` under systemd itself. Here a script stands in for it, and runs the unit's command.
const systemctl = `#!/bin/sh
cd "$(dirname "$0")"
stop() { [ ! -e pid ] || { kill "$(cat pid)"; flock pid true; rm pid; }; }
case $1 in
  --version) echo 'systemd 252' ;;
  is-active) if [ -e pid ]; then echo active; else echo inactive; exit 3; fi ;;
  cat) cat units/berth.service; [ ! -e override.conf ] || cat override.conf ;;
  enable) : >enabled ;;
  stop) stop ;;
  start | restart)
    [ $1 = start ] && [ -e pid ] && exit
    stop; rm -f journal
    set -a; [ ! -e units/berth.env ] || . units/berth.env
    exec 9>pid; flock 9
    $(sed -n 's/^ExecStart=//p' units/berth.service) >journal 2>&1 </dev/null &
    echo $! >pid; exec 9>&-
    until grep -qs '"msg":"ready"' journal; do
      if flock -n pid true; then rm pid; exit 1; fi
      sleep 0.05
    done
esac`

/** A machine's systemd, with its files in the folder `home`. It needs root. */
export function fakeSystemd(cluster: Cluster, home: string) {
  const at = (name: string) => join(home, name)
  mkdirSync(at('units'), { recursive: true })
  writeFileSync(at('systemctl'), systemctl, { mode: 0o755 })
  writeFileSync(at('journalctl'), `#!/bin/sh\ncat ${at('journal')}`, { mode: 0o755 })
  cluster.closers.push(async () => [spawnSync(at('systemctl'), ['stop'], { encoding: 'utf8' }).stderr].filter(Boolean))
  return (argv: string[], { hasSystemd = true, env = {} } = {}) => {
    const mounts = `mount -t tmpfs run /run; mount --bind ${at('units')} /etc/systemd/system; mkdir -p /run/systemd/${hasSystemd ? 'system' : ''}`
    return spawnSync('unshare', ['--mount', 'sh', '-ec', `${mounts}; exec "$@"`, 'sh', ...argv], {
      cwd: home,
      encoding: 'utf8',
      env: { ...process.env, PATH: `${home}:${process.env.PATH}`, ...env },
    })
  }
}
