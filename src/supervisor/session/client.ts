import { once } from 'node:events'
import { closeSync, openSync } from 'node:fs'
import { connect, type Socket } from 'node:net'
import { errnoOf, ifPresent } from '../../system/files.ts'
import { sessionSocket, supervisorDir } from '../layout.ts'

/** For the daemon: a connection to a run's session, unless that has closed or has yet to open. */
export async function connectToSession(dir: string, id: string): Promise<Socket | undefined> {
  // A socket's path is limited to 107 bytes, which the state folder's alone may exceed.
  const folder = ifPresent(() => openSync(supervisorDir(dir), 'r'))
  if (folder === undefined) return undefined
  try {
    const socket = connect(`/proc/self/fd/${folder}/${sessionSocket(id)}`)
    await once(socket, 'connect')
    return socket.on('error', () => {})
  } catch (error) {
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ECONNREFUSED') return undefined
    throw error
  } finally {
    closeSync(folder)
  }
}
