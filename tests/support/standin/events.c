/* The event subscription: once per process, on one detached thread, from a queue that drops its oldest. */
#include "standin.h"

#include <fcntl.h>

enum { BY_CODE = 1, BY_SEVERITY = 2, BY_NODE_TYPE = 4 };
static const u32 RESET_FINISHED = 0x8C2FA009;

static struct {
    void (*handler)(struct event *);
    struct event_filter filter;
    struct chip *only;
    u64 next, handled, awaited;
    i64 threads_ended;
} subscription;

/* Announces the chips that have booted, and returns when the next one will have. */
static i64 announce_boots(void) {
    i64 next_ns = 0;
    for (struct chip *chip = HOST->chips; chip < HOST->chips + CHIPS; chip++) {
        if (!chip->announce_boot || chip->detached || chip->dropped) continue;
        if (now_ns() >= chip->up_ns) {
            chip->announce_boot = false;
            publish(HOST, chip->id, RESET_FINISHED, 0, ONE_OFF);
        } else if (!next_ns || chip->up_ns < next_ns) {
            next_ns = chip->up_ns;
        }
    }
    return next_ns;
}

static bool wanted(struct queued queued) {
    struct event_filter filter = subscription.filter;
    if (logic_ids[queued.chip] < 0 || (subscription.only && subscription.only->id != queued.chip)) return false;
    if (filter.filter_flag & BY_CODE && filter.event_id != queued.code) return false;
    if (filter.filter_flag & BY_SEVERITY && filter.severity > queued.severity) return false;
    return !(filter.filter_flag & BY_NODE_TYPE && filter.node_type);
}

static void deliver(struct queued queued) {
    static struct event event;
    event = (struct event){.fault = {.event_id = queued.code, .deviceid = logic_ids[queued.chip],
                                     .severity = queued.severity, .assertion = queued.assertion,
                                     .event_serial_num = subscription.next,
                                     .alarm_raised_time = now_ns() / 1000000}};
    snprintf(event.fault.event_name, sizeof event.fault.event_name, "simulated fault %08X", queued.code);
    unlock(&self);
    subscription.handler(&event);
    memset(&event, 0xEE, sizeof event); /* the buffer is reused */
    lock(&self);
}

static void *read_events(void *unused) {
    lock(&self);
    while (HOST->event_threads_ended == subscription.threads_ended) {
        i64 next_boot_ns = announce_boots();
        if (subscription.next == HOST->event_count) {
            await_change(&self, next_boot_ns);
            continue;
        }
        if (HOST->event_count - subscription.next > QUEUE) subscription.next = HOST->event_count - QUEUE;
        struct queued queued = HOST->events[subscription.next++ % QUEUE];
        if (wanted(queued)) deliver(queued);
        if (subscription.handled < subscription.awaited) changed(HOST);
        subscription.handled = subscription.next;
    }
    unlock(&self);
    return NULL;
}

static int subscribe(bool every_chip, struct chip *only, struct event_filter filter, void (*handler)(struct event *)) {
    NEEDS(HOST->has_events);
    /* A filter passed by pointer arrives as garbage. */
    if (!handler || (!every_chip && !only) || filter.filter_flag > 7 || memcmp(filter.resv, (u8[32]){0}, 32))
        return INVALID_PARAMETER;
    if (subscription.handler) return OCCUPIED;
    for (int slot = 0; !mark(&self, SUBSCRIBER_MARKS + slot, F_WRLCK);)
        if (++slot == SUBSCRIBERS) return OCCUPIED;
    announce_boots(); /* nothing from before the subscription is replayed */
    subscription.handler = handler;
    subscription.filter = filter;
    subscription.only = only;
    subscription.next = subscription.handled = HOST->event_count;
    subscription.threads_ended = HOST->event_threads_ended;
    if (HOST->early_event) {
        publish(HOST, HOST->early_chip, HOST->early_event, 3, ONE_OFF);
        HOST->early_event = 0;
        subscription.awaited = HOST->event_count;
    }
    pthread_t thread;
    if (pthread_create(&thread, NULL, read_events, NULL)) return INNER_ERR;
    pthread_detach(thread);
    while (subscription.handled < subscription.awaited) await_change(&self, 0);
    return 0;
}

EXPORT int dcmi_subscribe_fault_event(int card, int device, struct event_filter filter,
                                      void (*handler)(struct event *)) {
    int result = enter(__func__);
    return leave(result ? result : subscribe(card == -1 && device == -1, by_card(card, device), filter, handler));
}

EXPORT int dcmiv2_subscribe_fault_event(int logic_id, struct event_filter filter, void (*handler)(struct event *)) {
    int result = enter(__func__);
    return leave(result ? result : subscribe(logic_id == -1, by_logic_id(logic_id), filter, handler));
}
