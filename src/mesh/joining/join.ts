import { features } from '../../model/features.ts'
import { backoffMs, pause } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError, type ErrorCode, messageOf } from '../../util/errors.ts'
import type { FrameOf } from '../../wire/frames.ts'
import { type Invite, type InvitePeer, peersOf } from '../../wire/invite.ts'
import { dialTimeoutMs } from '../dialer.ts'
import type { Links } from '../links.ts'
import type { Network } from '../network.ts'
import { callTimeoutMs, onStall } from '../timeouts.ts'

/** For how long peers that do not answer are tried. */
const joinMs = 30_000

type Response = FrameOf<'welcome'> | FrameOf<'refusal'>

/**
 * Presents an invite, and resolves with the records that admit this node. The peers are asked one at a time, the inviter
 * first, so that nodes which join together meet at one peer, which counts them.
 */
export async function presentInvite(
  env: Environment,
  links: Links,
  network: Network,
  invite: Invite,
  name: string,
): Promise<Uint8Array[]> {
  const deadlineMs = env.clock.now() + joinMs
  const join: FrameOf<'join'> = { t: 'join', mesh: invite.mesh, secret: invite.secret, name, features: [...features] }
  for (let failures = 0; ; failures++) {
    const problems: string[] = []
    let refusal: BerthError | undefined
    for (const peer of peersOf(invite)) {
      const isInviter = peer.id === invite.inviter
      const who = `${isInviter ? 'the inviter' : 'the peer'} at ${peer.addresses.join(' or ')}`
      const response = await ask(env, links, network, peer, join).catch((error: unknown) => messageOf(error))
      if (typeof response === 'string') problems.push(`could not reach ${who}: ${response}`)
      else if (response.t === 'welcome') return response.chain
      else if (!isInviter && response.code === 'invite-invalid') problems.push(`${who} has not heard of the invite`)
      else {
        refusal = new BerthError(response.code as ErrorCode, `could not join: ${response.message}`)
        if (!mayDifferElsewhere(refusal.code, isInviter)) throw refusal
      }
    }
    if (refusal) throw refusal
    const problem = problems.join('; ')
    if (env.clock.now() > deadlineMs) {
      const which = problems.length > 1 ? 'one of them' : 'it'
      throw new BerthError(
        'unreachable',
        `${problem}. Check that ${which} runs, and that its --advertise address leads to it`,
      )
    }
    if (failures === 0) env.diagnostics.warn({}, `${problem}. Trying for ${joinMs / 1000} s`)
    await pause(env.clock, backoffMs(env.random, failures, 200, 2000))
  }
}

/** Whether the cause may lie in that one peer: in its disk, its place in the mesh, or its clock. */
function mayDifferElsewhere(code: ErrorCode, isInviter: boolean): boolean {
  return code === 'disk-failing' || code === 'unavailable' || (code === 'invite-expired' && !isInviter)
}

async function ask(
  env: Environment,
  links: Links,
  network: Network,
  { id, addresses }: InvitePeer,
  join: FrameOf<'join'>,
): Promise<Response> {
  await network.dial(id, addresses, dialTimeoutMs)
  const state = links.all().findLast(({ node }) => node === id)
  if (!state) throw new BerthError('no-answer', 'it closed the link')
  return new Promise((resolve, reject) => {
    const watched = { timeoutMs: () => callTimeoutMs(state), progress: () => state.link.receivedBulkBytes }
    const cancel = onStall(env.clock, watched, () => {
      stopListening()
      links.close(state)
      reject(new BerthError('no-answer', 'it did not answer'))
    })
    const stopListening = links.received.on((from, frame) => {
      if (from !== state || (frame.t !== 'welcome' && frame.t !== 'refusal')) return
      cancel()
      stopListening()
      if (frame.t === 'refusal') links.close(state)
      resolve(frame)
    })
    links.send(state, join)
  })
}
