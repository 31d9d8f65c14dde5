/* Teaches ipmi_sim Huawei's two commands, from the reply files of tests/support/bmc.py in its directory. */
#include <stdio.h>

#include <OpenIPMI/mcserv.h>
#include <OpenIPMI/serv.h>

static void answer(lmc_data_t *mc, msg_t *request, unsigned char *reply, unsigned int *length, void *unused)
{
    char name[32] = "", path[64];
    unsigned int room = *length;
    int end = sprintf(name, "%02x", request->cmd);
    for (unsigned int i = 0; i < request->len && i < 12; i++)
        end += sprintf(name + end, "%02x", request->data[i]);

    FILE *file = fopen("requests", "a");
    fprintf(file, "%s\n", name);
    fclose(file);

    sprintf(path, "replies/%s", name);
    reply[0] = 0xC1;
    *length = 1;
    if ((file = fopen(path, "r"))) {
        for (*length = 0; *length < room && fscanf(file, "%hhx", reply + *length) == 1;)
            ++*length;
        fclose(file);
    }
}

int ipmi_sim_module_print_version(sys_data_t *system, const char *options)
{
    return 0;
}

int ipmi_sim_module_init(sys_data_t *system, const char *options)
{
    return ipmi_emu_register_cmd_handler(0x30, 0x94, answer, NULL) ||
           ipmi_emu_register_cmd_handler(0x30, 0x90, answer, NULL);
}
