/* What only C can do to pthreads. `library.rs` builds and loads this. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* Each step of a thread's end appends its digit. */
static __thread long *trail;
static void step(void *digit) { *trail = *trail * 10 + (long)digit; }

static void leave(void) {
    pthread_cleanup_push(step, (void *)1);
    pthread_exit((void *)42);
    pthread_cleanup_pop(0);
}

static void *exits(void *shared) {
    static pthread_key_t key;
    trail = shared;
    pthread_key_create(&key, step);
    pthread_setspecific(key, (void *)3);
    pthread_cleanup_push(step, (void *)2);
    usleep(1000);
    leave();
    pthread_cleanup_pop(0);
    return 0;
}

long exit_runs_handlers_and_destructors(long unused) {
    long steps = 0;
    void *result;
    pthread_t thread;
    if (pthread_create(&thread, 0, exits, &steps) || pthread_join(thread, &result)) return -1;
    return steps * 100 + (long)result;
}

static void *rounding(void *unused) { return (void *)(long)fegetround(); }

long rounding_is_inherited(long unused) {
    void *result;
    pthread_t thread;
    fesetround(FE_UPWARD);
    pthread_create(&thread, 0, rounding, 0);
    fesetround(FE_TONEAREST);
    pthread_join(thread, &result);
    return (long)result == FE_UPWARD;
}

/* A copy of this library that is loaded while WAIT_ON names a socket writes a byte to it, and waits for an answer. */
static long converse(int socket) {
    char byte = 0;
    return write(socket, &byte, 1) + read(socket, &byte, 1);
}

__attribute__((constructor)) static void start(void) {
    if (getenv("WAIT_ON")) converse(atoi(getenv("WAIT_ON")));
}

long load(long path) { return dlopen((const char *)path, RTLD_NOW) != 0; }

static int visit(struct dl_phdr_info *info, size_t size, void *socket) { return converse((long)socket); }

long wait_among_libraries(long socket) { return dl_iterate_phdr(visit, (void *)socket); }
