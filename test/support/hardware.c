// Preloaded into a daemon, beneath Node.js and LevelDB, it stands for a disk and a clock that go wrong. See hardware.ts.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile struct { int64_t offset_seconds, syncs_fail; } *state;
static int (*real_clock)(clockid_t, struct timespec *);

__attribute__((constructor)) static void attach(void) {
  int fd = open(getenv("HARDWARE_STATE"), O_RDONLY);
  state = mmap(NULL, sizeof *state, PROT_READ, MAP_SHARED, fd, 0);
  if (state == MAP_FAILED) abort();
  close(fd);
  real_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  if (!real_clock) attach();
  int status = real_clock(clock, now);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += state->offset_seconds;
  return status;
}

int gettimeofday(struct timeval *now, void *zone) {
  struct timespec exact;
  clock_gettime(CLOCK_REALTIME, &exact);
  *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
  return 0;
}

static int sync_unless_failing(long call, int fd) {
  if (!state->syncs_fail) return syscall(call, fd);
  errno = EIO;
  return -1;
}

int fsync(int fd) { return sync_unless_failing(SYS_fsync, fd); }
int fdatasync(int fd) { return sync_unless_failing(SYS_fdatasync, fd); }
