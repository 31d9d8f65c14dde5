/* The shared state: mapping it, locking it, waiting on it, and its log. */
#include "standin.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

bool attach(struct hold *hold, const char *directory) {
    pthread_mutex_init(&hold->mutex, NULL);
    hold->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    hold->file = openat(hold->directory, "hardware", O_RDWR | O_CLOEXEC);
    if (hold->file < 0 || ftruncate(hold->file, sizeof(struct host))) return false;
    void *memory = mmap(NULL, sizeof(struct host), PROT_READ | PROT_WRITE, MAP_SHARED, hold->file, 0);
    hold->host = memory == MAP_FAILED ? NULL : memory;
    return hold->host;
}

/* A flock, unlike a shared mutex, is safe across pid namespaces and kill -9. */
void lock(struct hold *hold) {
    pthread_mutex_lock(&hold->mutex);
    while (flock(hold->file, LOCK_EX) && errno == EINTR) {}
}

void unlock(struct hold *hold) {
    flock(hold->file, LOCK_UN);
    pthread_mutex_unlock(&hold->mutex);
}

i64 now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void changed(struct host *host) {
    host->changes++;
    syscall(SYS_futex, &host->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void await_change(struct hold *hold, i64 deadline_ns) {
    u32 seen = hold->host->changes;
    i64 left_ns = deadline_ns - now_ns();
    if (deadline_ns && left_ns <= 0) return;
    struct timespec left = {left_ns / 1000000000, left_ns % 1000000000};
    unlock(hold);
    syscall(SYS_futex, &hold->host->changes, FUTEX_WAIT, seen, deadline_ns ? &left : NULL, NULL, 0);
    lock(hold);
}

bool mark(struct hold *hold, int byte, int lock_type) {
    struct flock range = {.l_type = lock_type, .l_start = byte, .l_len = 1};
    return !fcntl(hold->file, F_OFD_SETLK, &range);
}

bool marked(struct hold *hold, int byte) {
    struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return !fcntl(hold->file, F_OFD_GETLK, &range) && range.l_type != F_UNLCK;
}

/* Appends one JSON object, whose other members `format` gives. */
void record(struct hold *hold, const char *format, ...) {
    char *members, *line;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&members, format, arguments) < 0) abort();
    va_end(arguments);
    int length = asprintf(&line, "{\"at_ns\": %lld, %s}\n", now_ns(), members);
    int log = openat(hold->directory, "log.jsonl", O_WRONLY | O_APPEND | O_CLOEXEC);
    if (length < 0 || write(log, line, length) != length) abort(); /* a judge must miss nothing */
    close(log);
    free(members);
    free(line);
}

struct name *named(struct host *host, const char *text) {
    for (struct name *name = host->names; name < host->names + NAMES; name++) {
        if (!*name->text) PUT(name->text, text);
        if (!strcmp(name->text, text)) return name;
    }
    abort();
}

void publish(struct host *host, int chip, u32 code, int severity, int assertion) {
    host->events[host->event_count++ % QUEUE] = (struct queued){code, chip, severity, assertion};
    changed(host);
}

bool off_bus(const struct chip *chip) {
    return chip->absent || chip->dropped || chip->detached || now_ns() < chip->on_bus_ns;
}

bool down(const struct chip *chip) { return off_bus(chip) || now_ns() < chip->up_ns; }

/* Those that the rig added, and each living process that holds a flock on holders/<chip>.<pid>. */
int pids_on(struct hold *hold, const struct chip *chip, int pids[PROCESSES]) {
    int count = chip->process_count;
    memcpy(pids, chip->pids, count * sizeof *pids);
    DIR *holders = fdopendir(openat(hold->directory, "holders", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!holders) return count;
    for (struct dirent *entry; count < PROCESSES && (entry = readdir(holders));) {
        int id, pid;
        if (sscanf(entry->d_name, "%d.%d", &id, &pid) != 2 || id != chip->id) continue;
        int file = openat(dirfd(holders), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (file < 0) continue;
        if (flock(file, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK) pids[count++] = pid;
        close(file);
    }
    closedir(holders);
    return count;
}
