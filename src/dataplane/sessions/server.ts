import type { Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import type { Assignment } from '../../host/assignment.ts'
import { type Instance, stateOf } from '../../host/instance.ts'
import { actorOf } from '../../mesh/actor.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Streams } from '../../mesh/streams.ts'
import { remarkLength } from '../../model/fields.ts'
import { listsSigner } from '../../model/fit.ts'
import { timing } from '../../model/limits.ts'
import { readOnlyRefusal, type Sender } from '../../model/principal.ts'
import { namesOutside } from '../../model/scope.ts'
import { runtimeOf } from '../../model/template.ts'
import { authorOf } from '../../model/workload.ts'
import { randomId, within } from '../../util/clock.ts'
import { nextEvent } from '../../util/emitter.ts'
import { BerthError } from '../../util/errors.ts'
import { readMessage, writeMessage } from '../../wire/messages.ts'
import {
  type HostMessage,
  openSession,
  type SessionStatement,
  sessionOpeningSchema,
  sessionStatementSchema,
} from '../../wire/sessions.ts'
import type { MessageSigner, Signed } from '../../wire/signing.ts'
import { type AccessParts, logAccess, readableInstance } from '../access.ts'
import { type ExecParts, Execs, execRunId } from './execs.ts'
import { relayToSupervisor } from './host-relay.ts'

export interface SessionServerParts extends AccessParts, ExecParts {
  streams: Streams
  directory: Directory
  messageSigner: MessageSigner
  /** The node file's `allow.exec`. */
  allowsExec(): boolean
}

/** How often a job's session is looked for while the supervisor is being asked to start it. */
const launchPollMs = 20

/** Lets callers into execs and attached jobs. */
export function serveSessions(parts: SessionServerParts): void {
  const execs = Execs.open(parts)
  parts.streams.serve(openSession, async ({ from, body }) => {
    if (from.principal?.readOnly) throw readOnlyRefusal(from.name)
    const { id } = await readableInstance(parts, from, body.instance, true)
    const request = new SessionRequest(parts, await execs, from, id)
    if (body.begins) request.requireExec()
    return { answer: { challenge: request.challenge }, carry: (stream) => request.carry(stream) }
  })
}

/** One stream, from the caller's statement to its end. */
class SessionRequest {
  readonly challenge: string
  private readonly closed = new AbortController()

  constructor(
    private readonly parts: SessionServerParts,
    private readonly execs: Execs,
    private readonly from: Sender,
    private readonly id: string,
  ) {
    this.challenge = randomId(parts.env.random, 16)
  }

  private get instance(): Instance {
    return this.parts.host.instances.get(this.id)
  }

  /** Throws unless an exec may begin now. */
  requireExec(): Assignment {
    const { allowsExec, host } = this.parts
    const { instance } = this
    if (!allowsExec()) {
      throw new BerthError('forbidden', 'its node file has "allow.exec: false", so it refuses exec')
    }
    const assignment = host.assignment(this.id)
    if (assignment) this.requireScope(assignment)
    if (assignment && stateOf(instance) === 'running') return assignment
    const why = instance.phase === 'ended' ? 'it has ended' : (instance.detail ?? 'it is starting or stopping')
    throw new BerthError(
      'not-started',
      `${instance.workload} is not running: ${why}. See: berth ps ${instance.workload}`,
    )
  }

  async carry(stream: Duplex): Promise<void> {
    if (stream.destroyed) return
    stream.once('close', () => this.closed.abort())
    const { clock } = this.parts.env
    try {
      const opening = await within(clock, timing.ticketMs, readMessage(stream, sessionOpeningSchema))
      if (!opening) return void stream.destroy()
      const { statement, received, size } = opening
      const asked = this.verify(statement)
      const { exec } = asked.value
      const socket = exec ? await this.reachExec(exec, asked) : await this.reachJob(asked)
      // So that a caller who has the exit code finds it in the log.
      const beforeExit = async (): Promise<void> => {
        if (exec) await within(clock, timing.callMs, this.execs.exitLogged(exec))
      }
      await relayToSupervisor(stream, socket, { type: 'hello', received, size }, beforeExit)
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      const refusal: HostMessage = { type: 'error', code: error.code, message: error.message.slice(0, remarkLength) }
      await writeMessage(stream, refusal)
    }
    stream.end()
  }

  /** An operator may have given a workload more than its scope may have, all of which an exec would reach. */
  private requireScope({ workload, template }: Assignment): void {
    const { from, parts } = this
    if (from.scope === undefined) return
    if (
      parts.runtime.hasUsers &&
      runtimeOf(template.spec) === 'process' &&
      !this.instance.scope?.startsWith(from.scope)
    ) {
      const remedy = `Apply it from that scope, and replace its instances: berth restart ${workload.name}`
      throw new BerthError(
        'forbidden',
        `${workload.name} runs as a user that is not of the scope "${from.scope}". ${remedy}`,
      )
    }
    const outside = namesOutside(from, template.spec).find(({ kind }) => kind !== 'host')
    if (!outside) return
    const why = `${workload.name} ${outside.use} "${outside.name}", outside the scope of ${from.name}`
    throw new BerthError('forbidden', `${why}. Have a peer or a client with no scope run the command`)
  }

  /** The signature says who asks. The node that sent the stream could name anyone in its header. */
  private verify(statement: Uint8Array): Signed<SessionStatement> {
    const { id, messageSigner, roster, directory } = this.parts
    const asked = messageSigner.verify('record', statement, sessionStatementSchema)
    const { signer, value } = asked
    if (value.host !== id || value.instance !== this.id || value.challenge !== this.challenge)
      throw new BerthError('replayed', 'the signed request was made for another stream')
    if (signer !== (this.from.principal ?? this.from).id)
      throw new BerthError('forged', `the request is not signed by ${this.from.name}`)
    const facts = directory.facts(id)
    const name = roster.known(signer)?.name ?? signer
    if (facts && listsSigner(facts, { id: signer, name })) return asked
    throw new BerthError('forbidden', `${roster.thisNode.name}: its allow.signers does not list ${name}`)
  }

  private async reachExec(exec: string, asked: Signed<SessionStatement>): Promise<Socket> {
    const { roster, runtime, host } = this.parts
    const actor = actorOf(roster, this.from, asked.value.user)
    if (asked.value.command) {
      const assignment = this.requireExec()
      const launch = await host.launch(this.id, assignment, this.closed.signal)
      await this.execs.begin(exec, this.instance, launch, actor, asked)
    }
    const known = this.execs.find(exec)
    const isTheirs =
      known?.subject.decision === this.id && known.actor.id === actor.id && known.actor.user === actor.user
    const socket = isTheirs ? await runtime.connectToSession(execRunId(exec)) : undefined
    if (socket) return socket
    const { workload } = this.instance
    throw new BerthError('not-found', `the exec has ended. For its exit, see: berth audit why ${workload}`)
  }

  /** Waits for as long as the instance is being prepared. */
  private async reachJob({ signer, value: { user } }: Signed<SessionStatement>): Promise<Socket> {
    const { env, host, runtime } = this.parts
    const { workload: name } = this.instance
    const assignment = host.assignment(this.id)
    if (!assignment?.template.spec.attached)
      throw new BerthError('invalid', `${name} takes no caller. To run a command in it: berth exec ${name}`)
    const author = authorOf(assignment.workload, assignment.template)
    const unixUser = this.from.principal?.user
    if (signer !== author.id || (unixUser !== undefined && unixUser !== author.user))
      throw new BerthError('forbidden', `only whoever asked for ${name} may attach to it`)
    await logAccess(this.parts, this.from, this.instance, { access: 'attach', user })
    while (!this.closed.signal.aborted) {
      const { phase, ran } = this.instance
      const socket = phase === 'preparing' ? undefined : await runtime.connectToSession(this.id)
      if (socket) return socket
      if (phase === 'running' || ran) throw new BerthError('not-found', `${name} has ended. See: berth logs ${name}`)
      if (phase === 'ended') break
      const waitMs = phase === 'launching' ? launchPollMs : timing.heartbeatMs
      await nextEvent(env.clock, host.instances.changed, ({ id }) => id === this.id, waitMs)
    }
    throw new BerthError('not-started', `${name} did not start there`)
  }
}
