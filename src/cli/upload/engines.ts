/** The container engines to try on the applying machine, in order. */
export function localEngines(): string[] {
  return process.env.BERTH_ENGINE ? [process.env.BERTH_ENGINE] : ['podman', 'docker']
}
