#include "probe/control.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

Control *control;

/* Each new page is mapped at the same address, so a thread's earlier copy of `control` stays valid. */
static Control *page;

bool control_map(int descriptor)
{
    void *mapped = mmap(page, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | (page ? MAP_FIXED : 0), descriptor, 0);
    if (mapped == MAP_FAILED)
        return false;
    control = page = mapped;
    control->attached = 1;
    return true;
}

static void close_quietly(int descriptor)
{
    int saved_errno = errno;
    if (descriptor >= 0)
        close(descriptor);
    errno = saved_errno;
}

/* Connect only if the listener is root or this user. Once a launcher has gone, anyone may take its name. */
static bool connect_to_launcher(int connection, const char *address)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s", address);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.sun_path + 1));
    struct ucred peer;
    if (connect(connection, (struct sockaddr *)&name, size) < 0 ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        return false;
    errno = EPERM;
    return peer.uid == 0 || peer.uid == geteuid();
}

bool is_allowed_file_size(size_t size)
{
    struct rlimit limit;
    errno = EFBIG;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

/* The page's name shows in /proc/PID/maps, which is how `stanch attach` finds the launcher. The page
 * is sealed against shrinking, so that neither side can give the other a SIGBUS. */
int control_new_page(const char *name)
{
    if (!is_allowed_file_size(sizeof *page))
        return -1;
    int descriptor = (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (descriptor >= 0 &&
        (ftruncate(descriptor, sizeof *page) < 0 || fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) < 0)) {
        close_quietly(descriptor);
        return -1;
    }
    return descriptor;
}

static bool send_descriptor(int connection, int descriptor)
{
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof descriptor)] = {0};
    char text[32];
    size_t size = (size_t)snprintf(text, sizeof text, "probe %d", (int)getpid());
    struct msghdr message = {.msg_iov = &(struct iovec){text, size}, .msg_iovlen = 1,
                             .msg_control = space, .msg_controllen = sizeof space};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    return sendmsg(connection, &message, MSG_NOSIGNAL) >= 0;
}

bool control_announce(const char *address, const char *message)
{
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int descriptor = connection >= 0 && connect_to_launcher(connection, address) ? control_new_page(address) : -1;
    if (descriptor >= 0 && control_map(descriptor)) {
        snprintf(control->message, sizeof control->message, "%s", message);
        if (!send_descriptor(connection, descriptor))
            control = NULL;
    }
    close_quietly(descriptor);
    close_quietly(connection);
    return control;
}
