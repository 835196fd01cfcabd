/* Preloaded, it fails every file lock with ENOLCK, as NFS does without a lock daemon. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>

static int refuse_lock(void) {
  errno = ENOLCK;
  return -1;
}

int flock(int fd, int operation) { return refuse_lock(); }
int lockf(int fd, int command, off_t length) { return refuse_lock(); }
int lockf64(int fd, int command, off64_t length) { return refuse_lock(); }

#define INTERPOSE_FCNTL(name)                                                   \
  int name(int fd, int command, ...) {                                          \
    if (command == F_GETLK || command == F_SETLK || command == F_SETLKW)        \
      return refuse_lock();                                                     \
    va_list arguments;                                                          \
    va_start(arguments, command);                                               \
    void *argument = va_arg(arguments, void *);                                 \
    va_end(arguments);                                                          \
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, #name))(fd, command, argument); \
  }

INTERPOSE_FCNTL(fcntl)
INTERPOSE_FCNTL(fcntl64)
