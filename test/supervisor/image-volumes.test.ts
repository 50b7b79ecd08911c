import { expect, test } from 'vitest'
import { imageVolumesOf } from '../../src/supervisor/container/image-volumes.ts'

test.for([
  [['-v', '/data:/host:ro', '-e', 'DIR=/data', '--mount', 'type=bind,source=/data,target=/x'], ['/data']],
  [['--network=none', '-v', '/srv:/data:ro'], []],
  [['--volume=/data'], []],
  [['-v=/srv:/data/'], []],
  [['--tmpfs', '/data:size=1m'], []],
  [['--mount=type=volume,dst=/data'], []],
])("with the run flags %j, an image's volume is kept at %j", ([runFlags, paths]) => {
  expect(Object.keys(imageVolumesOf(['/data'], { id: 'a', volumes: {}, mounts: [] }, { runFlags }))).toEqual(paths)
})
