#pragma once

#include <pthread.h>
#include <signal.h>

// Starts a thread that takes no signals, which are the program's. 0 or an errno.
static inline int thread_start(pthread_t *thread, void *(*main)(void *), void *argument) {
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    int error = pthread_create(thread, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}
