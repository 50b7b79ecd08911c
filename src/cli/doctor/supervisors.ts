import { foreignSupervisors } from '../../supervisor/find-supervisors.ts'
import { type CheckResult, problemsOrOk, warning } from './finding.ts'

export async function checkSupervisors(dir: string): Promise<CheckResult[]> {
  const found = await foreignSupervisors(dir)
  return problemsOrOk(
    found.map(({ message, remedy }) => warning(message, remedy)),
    'no other state folder runs workloads on this machine',
  )
}
