/* The benchmarks' workloads. A timed one prints how many deeds it did, and in how many nanoseconds. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define IS(name) (strcmp(words[1], name) == 0)

static long need(long result, const char *what) {
    if (result < 0) perror(what), exit(1);
    return result;
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void run(char **command) {
    int status;
    pid_t child = need(vfork(), "vfork");
    if (child == 0) execvp(command[0], command), _exit(127);
    if (waitpid(child, &status, 0) < 0 || status != 0) fprintf(stderr, "%s failed\n", command[0]), exit(1);
}

static long files;
static int socket_number, process_id;

static void call_unrelated(long round) { (void)round, syscall(SYS_getppid); }
static void open_same(long round) { (void)round, close(need(open("tree/0/0", O_RDONLY), "open")); }
static void run_true(long round) { (void)round, run((char *[]){"/bin/true", 0}); }
static void run_script(long round) { (void)round, run((char *[]){"./script", 0}); }

static void open_distinct(long round) {
    char name[64];
    snprintf(name, sizeof name, "tree/%ld/%ld", round % files / 1000, round % 1000);
    close(need(open(name, O_RDONLY), name));
}

static void create_and_delete(long round) {
    char name[64];
    snprintf(name, sizeof name, "made/%d-%ld", process_id, round);
    close(need(creat(name, 0600), name)), need(unlink(name), name);
}

/* A UDP connect makes no packet. */
static void connect_loopback(long round) {
    struct sockaddr_in to = {AF_INET, htons(2000 + round % 1000), {htonl(INADDR_LOOPBACK)}, {0}};
    need(connect(socket_number, (struct sockaddr *)&to, sizeof to), "connect");
}

/* Repeats a deed for so many milliseconds, or so many times at most. */
static int repeat(void (*deed)(long), char **words) {
    long began = now(), end = began + atol(words[2]) * 1000000, most = atol(words[3]), round = 0;
    int stride = deed == run_true || deed == run_script ? 1 : 100;
    while (round < most && now() < end)
        for (int step = 0; step < stride; step++) deed(round++);
    return printf("%ld %ld\n", round, now() - began) < 0;
}

/* Says that it is ready, and stays until its input ends. */
static int linger(void) {
    puts("ready"), fflush(stdout);
    while (getchar() != EOF) {}
    return 0;
}

static int attach_empty_program(void) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT, .insn_cnt = 2, .insns = (long)code, .license = (long)"MIT"};
    union bpf_attr attach = {.raw_tracepoint = {.name = (long)"sys_exit"}};
    attach.raw_tracepoint.prog_fd = need(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load), "load");
    need(syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &attach, sizeof attach), "attach");
    return linger();
}

/* The kernel times programs for as long as this descriptor is open. */
static int time_programs(void) {
    union bpf_attr wish = {.enable_stats = {.type = BPF_STATS_RUN_TIME}};
    need(syscall(SYS_bpf, BPF_ENABLE_STATS, &wish, sizeof wish), "statistics");
    return linger();
}

/* Starts so many processes that stay, or as many as it can. */
static int crowd(long count) {
    for (pid_t child; count > 0 && (child = fork()) >= 0; count--)
        if (child == 0) close(1), pause();
    return linger();
}

/* An agent's day in small: commands that read, write and connect, with a pause after each.
   Where it is given a secret, it copies that to new files. Those stay, to fill the table of labels.
   They lie in the tree, which checkpoints skip, or each session would cost more than the last. */
static int work_on(long commands, long pause_microseconds, char *secret) {
    for (long round = 0; round < commands; round++) {
        char name[64], copy[64] = "copy";
        snprintf(name, sizeof name, "tree/%d/%ld", getpid() % 10, round % 1000);
        if (secret) snprintf(copy, sizeof copy, "tree/0/copy-%ld", now());
        run(round % 10 ? (char *[]){"/bin/cat", name, 0} : (char *[]){"/bin/cp", secret ?: name, copy, 0});
        if (round % 10 == 0) connect_loopback(round);
        usleep(pause_microseconds);
    }
    return 0;
}

int main(int count, char **words) {
    if (count < 2) return 2;
    process_id = getpid();
    files = atol(getenv("FILES") ?: "1000");
    socket_number = need(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
    if (IS("empty")) return attach_empty_program();
    if (IS("statistics")) return time_programs();
    if (count < 3) return 2;
    if (IS("crowd")) return crowd(atol(words[2]));
    if (IS("rest")) return work_on(atol(words[2]), 0, 0) || linger();
    if (IS("held")) {
        for (long round = 0, began; round < atol(words[2]); round++)
            usleep(2000), began = now(), connect_loopback(round), printf("%ld\n", now() - began);
        return 0;
    }
    if (IS("command")) {
        long began = now();
        run(words + 2);
        return printf("0 %ld\n", now() - began) < 0;
    }
    if (IS("floor")) {
        /* After a pause, the sensor has to be woken. */
        usleep(30000);
        printf("%ld\n", now()), fflush(stdout);
        return need(open(words[2], O_WRONLY | O_APPEND), words[2]) < 0 || linger();
    }
    if (count < 4) return 2;
    if (IS("session")) return work_on(atol(words[2]), atol(words[3]), words[4]);
    if (IS("culprit")) return need(open(words[4], O_WRONLY), "open") < 0 || work_on(atol(words[2]), atol(words[3]), 0);
    if (IS("unrelated")) return repeat(call_unrelated, words);
    if (IS("same")) return repeat(open_same, words);
    if (IS("distinct")) return repeat(open_distinct, words);
    if (IS("exec")) return repeat(run_true, words);
    if (IS("script")) return repeat(run_script, words);
    if (IS("create")) return repeat(create_and_delete, words);
    if (IS("connect")) return repeat(connect_loopback, words);
    return 2;
}
