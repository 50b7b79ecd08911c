import type { Engine } from '../protocol.ts'
import { runEngine } from './engine.ts'

/** Where engines differ in what they do with networks. */
export interface EngineTraits {
  isPodman: boolean
  rootless: boolean
  /** Whether its networks can be kept from each other, and have names. podman's older CNI backend may do neither. */
  canIsolate: boolean
  /** Whether a network that is isolated also keeps out the networks that are not, such as the default one. */
  isolatesFully: boolean
}

/** What is read of `info`. podman has `host` and `version`, and Docker the rest. */
export interface EngineInfo {
  host?: {
    networkBackend?: string
    networkBackendInfo?: { dns?: { path?: string } }
    security?: { rootless?: boolean }
  }
  version?: { Version?: string }
  SecurityOptions?: string[] | null
  ServerErrors?: string[]
}

/** An engine may be upgraded under a supervisor. */
const keepMs = 60_000
let known: { key: string; atMs: number; traits: Promise<EngineTraits> } | undefined

export function readTraits({ host, version, SecurityOptions, ServerErrors }: EngineInfo): EngineTraits {
  if (ServerErrors?.[0]) throw new Error(ServerErrors[0])
  if (!host) {
    const rootless = SecurityOptions?.includes('name=rootless') === true
    return { isPodman: false, rootless, canIsolate: true, isolatesFully: true }
  }
  const [major = 0, minor = 0] = (version?.Version ?? '').split('.').map(Number)
  const release = major * 1000 + minor
  // An older podman does not say whether it has its DNS server.
  const lacksDns = host.networkBackendInfo !== undefined && !host.networkBackendInfo.dns?.path
  const canIsolate = host.networkBackend === 'netavark' && release >= 4003 && !lacksDns
  const rootless = host.security?.rootless === true
  return { isPodman: true, rootless, canIsolate, isolatesFully: canIsolate && release >= 4007 }
}

export function traitsOf(engine: Engine): Promise<EngineTraits> {
  const key = JSON.stringify(engine)
  if (known?.key === key && performance.now() - known.atMs < keepMs) return known.traits
  const traits = runEngine(engine, ['info', '--format={{json .}}']).then((text) => readTraits(JSON.parse(text)))
  known = { key, atMs: performance.now(), traits }
  traits.catch(() => {
    if (known?.traits === traits) known = undefined
  })
  return traits
}
