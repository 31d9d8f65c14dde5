/* Preloaded, it makes a FIFO act as /dev/ipmi0, through the kernel's own definitions.
 *
 * Each request first draws an unrelated event. The reply is the request's first byte as the completion code,
 * then its netfn, command and data. Command 0xEE gets no reply. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/ioctl.h>
#include <linux/ipmi.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static struct ipmi_req request;
static unsigned char reply[IPMI_MAX_MSG_LENGTH];

static int fail(int code)
{
    errno = code;
    return -1;
}

static int send_command(int fd, const struct ipmi_req *given)
{
    const struct ipmi_system_interface_addr *to = (const void *)given->addr;
    if (given->addr_len != sizeof *to || to->addr_type != IPMI_SYSTEM_INTERFACE_ADDR_TYPE ||
        to->channel != IPMI_BMC_CHANNEL || to->lun != 0)
        return fail(EINVAL);
    request = *given;
    reply[0] = given->msg.data[0];
    reply[1] = given->msg.netfn;
    reply[2] = given->msg.cmd;
    memcpy(reply + 3, given->msg.data, given->msg.data_len);
    return write(fd, "er", given->msg.cmd == 0xEE ? 1 : 2) > 0 ? 0 : -1;
}

static int receive(int fd, struct ipmi_recv *into)
{
    char kind;
    if (read(fd, &kind, 1) != 1)
        return fail(EAGAIN);
    if (into->addr_len < sizeof(struct ipmi_system_interface_addr) || into->msg.data_len < sizeof reply)
        return fail(EMSGSIZE);
    memset(into->addr, 0, into->addr_len);
    into->recv_type = kind == 'r' ? IPMI_RESPONSE_RECV_TYPE : IPMI_ASYNC_EVENT_RECV_TYPE;
    into->msgid = request.msgid;
    into->msg.netfn = request.msg.netfn | 1;
    into->msg.cmd = request.msg.cmd;
    into->msg.data_len = kind == 'r' ? request.msg.data_len + 3 : 1;
    memcpy(into->msg.data, reply, into->msg.data_len);
    return 0;
}

int ioctl(int fd, unsigned long code, ...)
{
    va_list arguments;
    va_start(arguments, code);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if ((unsigned)code == IPMICTL_SEND_COMMAND)
        return send_command(fd, argument);
    if ((unsigned)code == IPMICTL_RECEIVE_MSG_TRUNC)
        return receive(fd, argument);
    int (*next)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    return next(fd, code, argument);
}
