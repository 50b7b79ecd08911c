// Left alone, libp2p writes a frame to its socket in up to four pieces, and answers each frame with another.
import type { ConnectionEncrypter, MessageStream, Stream } from '@libp2p/interface'

/** Makes each message of Noise one write. */
export function inWholeMessages<E extends ConnectionEncrypter>(encrypter: E): E {
  for (const side of ['secureInbound', 'secureOutbound'] as const) {
    const secure = encrypter[side].bind(encrypter)
    encrypter[side] = (connection: MessageStream, options) => {
      const send = connection.send.bind(connection)
      connection.send = (data) => send(data.subarray())
      return secure(connection, options)
    }
  }
  return encrypter
}

interface YamuxWindow {
  recvWindow: number
  recvWindowCapacity: number
  sendWindowUpdate(): void
}

/** Gives the sender more room only once it has used a quarter. For a stream that has been agreed on. */
export function updateWindowRarely(stream: Stream): void {
  const yamux = stream as unknown as YamuxWindow
  const update = yamux.sendWindowUpdate.bind(yamux)
  yamux.sendWindowUpdate = () => {
    if (yamux.recvWindowCapacity <= 0.75 * yamux.recvWindow) update()
  }
}
