/* A test double of libibverbs, with one card that answers and one that may not be opened. */
#include <errno.h>
#include <infiniband/verbs.h>

static struct ibv_device cards[2] = {{.name = "card_0", .dev_name = "uverbs0"},
                                     {.name = "card_1", .dev_name = "uverbs1"}};
static struct ibv_device* list[3] = {&cards[0], &cards[1], NULL};
static struct ibv_context only_context;

struct ibv_device** ibv_get_device_list(int* count) {
  *count = 2;
  return list;
}

void ibv_free_device_list(struct ibv_device** devices) { (void)devices; }
int ibv_close_device(struct ibv_context* context) { return context != &only_context; }

struct ibv_context* ibv_open_device(struct ibv_device* card) {
  errno = EACCES;
  return card == &cards[0] ? &only_context : NULL;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* limits) {
  limits->max_mr = 1 << 24;
  limits->max_mr_size = 1ULL << 32;
  limits->page_size_cap = ~0xfffULL;
  return context != &only_context;
}
