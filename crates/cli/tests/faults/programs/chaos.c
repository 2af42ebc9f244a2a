/* A worker or command that draws a fault for each trial: `chaos FOLDER SEED LIMIT IS_WORKER MAY_HANG`.
 * It notes its processes and what each trial really did in files in FOLDER, one number to a line. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define OUT_OF_MEMORY "RuntimeError: CUDA error: out of memory\n"
#define SEARCH_STEPS 2

static const char *folder;
static long seed, limit, is_worker, may_hang, id;
static uint64_t state;

static unsigned draw(unsigned below) {
    uint64_t z = state += 0x9e3779b97f4a7c15u; /* SplitMix64 */
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return (z ^ z >> 31) % below;
}

/* Returns the length of the file, which differs from one trial of a search to the next. */
static long note(const char *name, long number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(file, "%ld\n", number);
    long length = lseek(file, 0, SEEK_END);
    close(file);
    return length;
}

static void hang(void) {
    sleep(600);
    _exit(1);
}

/* Both sides note the child, as either may be killed first. */
static pid_t noted_fork(void) {
    pid_t child = fork();
    if (child >= 0) note("pids", child ? child : getpid());
    return child;
}

static void leave_a_process(void) {
    unsigned own_session = draw(4), orphan = draw(2), stubborn = draw(2), silent = draw(2), new_program = draw(2);
    if (noted_fork() != 0) return;
    if (own_session) setsid();
    if (stubborn) signal(SIGTERM, SIG_IGN);
    for (int stream = 0; stream < 3 && silent; stream++) close(stream);
    if (orphan && noted_fork() != 0) _exit(0);
    if (new_program) execl("/proc/self/exe", "chaos", folder, (char *)NULL);
    hang();
}

/* The working folder has a checkpoint, which every trial has to find. */
static void spoil_files(long size) {
    if (access("run/checkpoint", F_OK) != 0 || access("run/next", F_OK) == 0) note("met_leftovers", size);
    if (draw(2)) close(creat("run/next", 0600));
    if (draw(2)) close(creat("run/checkpoint", 0600));
    if (draw(4) == 0) unlink("run/checkpoint");
    /* The real one, by its absolute path. */
    char path[4096];
    snprintf(path, sizeof path, "%s/../work/run/checkpoint", folder);
    if (draw(4) == 0) unlink(path);
}

/* Holds it until batchfit has had the time to see whose it is. */
static void leave_shared_memory(void) {
#ifdef __linux__
    long number = getpid() * 1000L + draw(1000);
    char path[64];
    snprintf(path, sizeof path, "/dev/shm/batchfit_test_%ld", number);
    if (ftruncate(creat(path, 0600), 4096) == 0) usleep(150000);
    note("shared", number);
#endif
}

static void babble(void) {
    char bytes[8192];
    for (size_t at = 0; at < sizeof bytes; at++) bytes[at] = draw(64) ? (char)(128 + draw(128)) : "\0\n\r\033"[draw(4)];
    FILE *stream = draw(2) ? stdout : stderr;
    fwrite(bytes, 1, sizeof bytes, stream);
    fputc('\n', stream);
}

static void answer(const char *outcome, long peak) {
    printf("@batchfit {\"type\":\"result\",\"id\":%ld,\"outcome\":\"%s\",", id, outcome);
    printf("\"memory\":[{\"pool\":\"gpu\",\"peak_bytes\":%ld}]}\n", peak);
    fflush(stdout);
}

static void run_out(void) {
    switch (draw(9)) {
    case 0: raise(SIGKILL); break;
    case 1: /* A rank has died, and the rest wait for it. A worker would get seconds to answer. */
        fputs(OUT_OF_MEMORY, stderr);
        if (!is_worker || may_hang) hang();
        exit(1);
    case 2: /* Claims a pass, with a peak above the capacity or after skipping the batch. */
        if (is_worker) answer("fits", 2000);
        else fputs("WARNING: out of memory, skipping batch\nKeyError: 'metrics'\n", stderr), exit(0);
        return;
    case 8:
        note("errors", 0);
        fputs("RuntimeError: CUDA error: an illegal memory access was encountered\n", stderr);
        exit(1);
    case 3:
        if (is_worker) answer("out_of_memory", 0);
        /* falls through */
    case 4: fputs(OUT_OF_MEMORY, stderr); exit(1);
    }
    if (!is_worker) fputs(OUT_OF_MEMORY, stderr), exit(1);
    answer("out_of_memory", 0);
}

static void break_down(long size) {
    note("errors", size);
    switch (draw(is_worker ? 5 : 2)) {
    case 0: raise(SIGSEGV); break;
    case 1: fputs("ValueError: labels have the wrong shape\n", stderr); exit(1);
    case 2: id += 7; answer("fits", 1); break;
    case 3: puts("@batchfit {fits}"); fflush(stdout); break;
    case 4: printf("@batchfit {\"type\":\"result\",\"id\":%ld,\"outcome\":\"fits\"", id); exit(1);
    }
    hang();
}

static void run_trial(long size, long steps) {
    state = seed * 1000003 + note("began", size) * 1009 + size;
    if (draw(4) == 0) leave_a_process();
    spoil_files(size);
    if (draw(16) == 0) leave_shared_memory();
    if (draw(16) == 0) fputs("slurmstepd: error: Exceeded step memory limit at some point.\n", stderr);
    if (draw(8) == 0) babble();
    if (draw(8) == 0) signal(SIGTERM, SIG_IGN);
    if (draw(8) == 0) usleep(draw(30000));
    if (draw(32) == 0) break_down(size);
    if (draw(12) == 0 && may_hang) hang();
    if (size > limit || draw(12) == 0) {
        run_out();
        return;
    }
    note("passed", size);
    if (steps > SEARCH_STEPS) note("passed_long", size);
    if (is_worker) answer("fits", 250 + 750 * size / (limit + 1));
    if (draw(16) == 0) exit(0);
}

static long field(const char *request, const char *key) {
    return atol(strstr(request, key) + strlen(key));
}

int main(int count, char **args) {
    folder = args[1];
    if (count == 2) hang();
    note("pids", getpid());
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    seed = atol(args[2]), limit = atol(args[3]), is_worker = atol(args[4]), may_hang = atol(args[5]);
    if (!is_worker) {
        run_trial(atol(getenv("BATCHFIT_SIZE")), atol(getenv("BATCHFIT_STEPS")));
        return 0;
    }
    puts("@batchfit {\"type\":\"ready\",\"protocol\":1,\"memory\":[{\"pool\":\"gpu\",\"capacity_bytes\":1000}]}");
    fflush(stdout);
    char request[4096];
    while (fgets(request, sizeof request, stdin)) {
        id = field(request, "\"id\":");
        run_trial(field(request, "\"size\":"), field(request, "\"steps\":"));
    }
    if (draw(8) == 0) hang();
}
