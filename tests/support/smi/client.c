/* The scripted npu-smi. It hands its arguments and answers to the rig, through the socket beside it, and
 * prints the reply. Python would take a hundred times longer to start, and a test makes hundreds of calls. */
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void copy(int from, int to)
{
    char buffer[4096];
    ssize_t count;
    while ((count = read(from, buffer, sizeof buffer)) > 0 && write(to, buffer, count) == count) {
    }
}

int main(int argc, char **argv)
{
    char self[PATH_MAX] = {0};
    struct sockaddr_un address = {AF_UNIX, "rig.sock"};
    unsigned char status;
    int rig = socket(AF_UNIX, SOCK_STREAM, 0);

    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || chdir(dirname(self)) != 0 ||
        connect(rig, (struct sockaddr *)&address, sizeof address) != 0) {
        puts("dcmi module initialize failed. ret is -8005");
        return 187;
    }
    for (int i = 1; i < argc; i++)
        dprintf(rig, "%s ", argv[i]);
    dprintf(rig, "\n");
    if (argc > 1 && strcmp(argv[1], "set") == 0)
        copy(STDIN_FILENO, rig); /* like the real tool, it waits for ever on an open, silent input */
    shutdown(rig, SHUT_WR);
    if (read(rig, &status, 1) != 1)
        return 211;
    copy(rig, STDOUT_FILENO);
    return status;
}
