/* What only C can do to pthreads. `library.rs` builds and loads this. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <link.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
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

static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_cond_t condvar = PTHREAD_COND_INITIALIZER;
static void unlock(void *unused) { step((void *)(pthread_mutex_unlock(&mutex) ? 9L : 2L)); }

struct wait {
    long kind, steps;
    int pipe[2];
    sem_t begun, cancelled;
};

static void *waits(void *shared) {
    struct wait *wait = shared;
    char byte;
    trail = &wait->steps;
    pthread_cleanup_push(step, (void *)1);
    if (wait->kind == 6) pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, 0);
    sem_post(&wait->begun);
    switch (wait->kind) {
    case 0: read(wait->pipe[0], &byte, 1); break;
    case 1: sleep(3600); break;
    case 2: poll(0, 0, -1); break;
    case 3: sem_wait(&wait->cancelled); break;
    case 4:
        pthread_mutex_lock(&mutex);
        pthread_cleanup_push(unlock, 0);
        for (;;) pthread_cond_wait(&condvar, &mutex);
        pthread_cleanup_pop(0);
    case 5: for (;;) sched_yield(), pthread_testcancel();
    case 6:
        step((void *)(sem_wait(&wait->cancelled) ? 9L : 3L));
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, 0);
        usleep(1);
    }
    step((void *)9);
    pthread_cleanup_pop(0);
    return 0;
}

/* The units of `order` choose the wait, and the rest is the microseconds for which it goes on. */
long cancel_a_wait(long order) {
    struct wait wait = {order % 10};
    void *result;
    pthread_t thread;
    if (pipe(wait.pipe) || sem_init(&wait.begun, 0, 0) || sem_init(&wait.cancelled, 0, 0)) return -1;
    if (pthread_create(&thread, 0, waits, &wait) || sem_wait(&wait.begun)) return -2;
    if (order >= 10) usleep(order / 10);
    if (pthread_cancel(thread) || (wait.kind == 6 && sem_post(&wait.cancelled))) return -3;
    if (pthread_join(thread, &result) || close(wait.pipe[0]) || close(wait.pipe[1])) return -4;
    return result == PTHREAD_CANCELED ? wait.steps : -5;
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
