/* One XLA custom call that runs any registered kernel. Built against JAX's own header. */
#include <fenv.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <xla/ffi/api/c_api.h>

#include "../rows.h"
#include "../runtime.h"
#include "../tiles.h"

enum { MAX_OPERANDS = 64 };

/* A compiled program names its kernel by a hash, not an address, since JAX may store it on disk. */
typedef struct entry {
    uint64_t id;
    const void *kernel;
    void (*run)(void); /* the driver for its kind */
    const struct entry *next;
} entry;

static const entry *_Atomic entries;
static void (*_Atomic find)(const char *label, size_t length);

/* `finder` gets the chance to register a kernel that a stored program asks for. */
void gen_ops_xla_on_miss(void (*finder)(const char *, size_t)) { find = finder; }

static const entry *entry_of(uint64_t id)
{
    const entry *found = entries;
    while (found && found->id != id) found = found->next;
    return found;
}

/* Returns 0 if there is no memory. */
int gen_ops_xla_register(uint64_t id, const void *kernel, void (*run)(void))
{
    entry *added = malloc(sizeof *added);
    if (!added) return 0;
    *added = (entry){id, kernel, run, entries};
    while (!atomic_compare_exchange_weak(&entries, &added->next, added)) continue;
    return 1;
}

static ptrdiff_t size_of(const XLA_FFI_Buffer *buffer)
{
    ptrdiff_t size = 1;
    for (int64_t axis = 0; axis < buffer->rank; axis++) size *= buffer->dims[axis];
    return size;
}

static const XLA_FFI_Buffer *buffer_at(const XLA_FFI_CallFrame *frame, int64_t i)
{
    return i < frame->args.size ? frame->args.args[i] : frame->rets.rets[i - frame->args.size];
}

/* Each argument has one element or the results' shape. */
static void run_elementwise(const entry *found, const XLA_FFI_CallFrame *frame)
{
    const gen_ops_kernel *kernel = found->kernel;
    char *operands[MAX_OPERANDS];
    ptrdiff_t steps[MAX_OPERANDS];
    for (int64_t i = 0; i < frame->args.size + frame->rets.size; i++) {
        operands[i] = buffer_at(frame, i)->data;
        steps[i] = size_of(buffer_at(frame, i)) == 1 ? 0 : kernel->item_size;
    }
    ((__typeof__(gen_ops_run) *)found->run)(kernel, 0, size_of(frame->rets.rets[0]), operands, steps);
}

/* `sizes` has the entries and the repeats of each array. */
static void run_shaped(const entry *found, const XLA_FFI_CallFrame *frame, const int64_t *sizes)
{
    const int64_t count = frame->args.size + frame->rets.size;
    shaped_array arrays[count];
    for (int64_t i = 0; i < count; i++, sizes += 2) {
        const XLA_FFI_Buffer *buffer = buffer_at(frame, i);
        arrays[i] = (shaped_array){buffer->data, sizes[0], sizes[1], size_of(buffer) / sizes[0]};
    }
    const shaped_request request = {found->kernel, 0, arrays[count - 1].count, frame->args.size,
                                    frame->rets.size};
    ((__typeof__(gen_ops_run_shaped) *)found->run)(&request, arrays);
}

/* Returns whether there was memory for it. */
static bool run_rows(const entry *found, const XLA_FFI_CallFrame *frame)
{
    const XLA_FFI_Array *stored = frame->attrs.attrs[2], *tensors = frame->attrs.attrs[3];
    row_request *request = malloc(stored->size * sizeof(int64_t));
    if (!request) return false;
    memcpy(request, stored->data, stored->size * sizeof(int64_t));
    request->kernel = found->kernel;
    char *data[frame->args.size + frame->rets.size];
    for (size_t i = 0; i < sizeof data / sizeof *data; i++) data[i] = buffer_at(frame, i)->data;
    const int faults = ((__typeof__(gen_ops_run_tensor_rows) *)found->run)(
        request, tensors->data, NULL, data, 0);
    free(request);
    return !(faults & OUT_OF_MEMORY);
}

static XLA_FFI_Error *failure(const XLA_FFI_CallFrame *frame, const char *message,
                              XLA_FFI_Error_Code code)
{
    XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, code};
    return frame->api->XLA_FFI_Error_Create(&error);
}

/* The attributes come in the order of their names: the kernel's id and its label, and then a shaped
   kernel's sizes, or a row kernel's request and tensors. */
XLA_FFI_Error *gen_ops_xla_handler(XLA_FFI_CallFrame *frame)
{
    if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata_Extension *extension = (void *)frame->extension_start;
        XLA_FFI_Metadata *metadata = extension->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){
            XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        metadata->traits = 0;
        return NULL;
    }
    uint64_t id = *(const uint64_t *)((const XLA_FFI_Scalar *)frame->attrs.attrs[0])->value;
    const entry *found = entry_of(id);
    if (!found && find && frame->attrs.size > 1) {
        const XLA_FFI_ByteSpan *label = frame->attrs.attrs[1];
        find(label->ptr, label->len);
        found = entry_of(id);
    }
    if (!found)
        return failure(frame, "import the jax_ops that this program was compiled from",
                       XLA_FFI_Error_Code_NOT_FOUND);

    /* XLA's threads flush subnormals and the pool's do not: results must not depend on which ran. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    bool ran = true;
    if (frame->attrs.size > 3)
        ran = run_rows(found, frame);
    else if (frame->attrs.size > 2)
        run_shaped(found, frame, ((const XLA_FFI_Array *)frame->attrs.attrs[2])->data);
    else
        run_elementwise(found, frame);
    fesetenv(&environment);
    return ran ? NULL : failure(frame, "no memory for the working copies of a row",
                                XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
}
