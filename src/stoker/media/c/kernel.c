/* The module `stoker.media._kernel`. Each function checks all that it is given, and then works without the GIL. */

#include "planes.h"
#include "project.h"
#include "resample.h"
#include "rows.h"
#ifdef WITH_AVX2
#include "jpeg.h"
#endif

#define PLAN "stoker.media._kernel.Plan"

typedef struct {
    Filter rows, columns;
} Plan;

static void free_plan(PyObject *capsule) {
    Plan *plan = PyCapsule_GetPointer(capsule, PLAN);
    free(plan->rows.starts);
    free(plan->rows.weights);
    free(plan->columns.starts);
    free(plan->columns.weights);
    free(plan);
}

static PyObject *plan(PyObject *module, PyObject *arguments) {
    int height, width, nearest;
    Grid y, x;
    if (!PyArg_ParseTuple(arguments, "(ii)(LLip)(LLip)p", &height, &width, &y.first, &y.step, &y.length, &y.cubic,
                          &x.first, &x.step, &x.length, &x.cubic, &nearest))
        return NULL;
    if (!lies_within(y, height) || !lies_within(x, width)) return refuse("the grid is empty, or leaves the picture");
    Plan *made = calloc(1, sizeof(Plan));
    PyObject *capsule = made ? PyCapsule_New(made, PLAN, free_plan) : NULL;
    if (!capsule) free(made);
    else if (make_filter(&made->rows, y, height, nearest, 0) && make_filter(&made->columns, x, width, nearest, 1))
        return capsule;
    Py_XDECREF(capsule);
    return PyErr_NoMemory();
}

static int has_planes(const Py_buffer *view, Py_ssize_t count, Py_ssize_t height, Py_ssize_t width) {
    return plane_count(view) == count && view->shape[view->ndim - 2] == height && view->shape[view->ndim - 1] == width;
}

static PyObject *resample(PyObject *module, PyObject *arguments) {
    PyObject *capsule;
    BORROWED in = {0}, out = {0};
    if (!PyArg_ParseTuple(arguments, "OO&O&", &capsule, readable, &in, writable, &out)) return NULL;
    const Plan *made = PyCapsule_GetPointer(capsule, PLAN);
    if (!made) return NULL;
    const Filter *rows = &made->rows, *columns = &made->columns;
    Py_ssize_t count = plane_count(&in);
    if (!has_planes(&in, count, rows->available, columns->available) ||
        !has_planes(&out, count, rows->length, columns->length))
        return refuse("the arrays do not have the shapes that were planned for");
    char *scratch = calloc(line_length(columns) + 2, SCRATCH_LINES * sizeof(int16_t));
    if (!scratch) return PyErr_NoMemory();
    int16_t *aligned = (int16_t *)(scratch + -(uintptr_t)scratch % 64);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++)
        FASTEST(resample)(plane_of(&in, i), plane_of(&out, i), rows, columns, aligned);
    Py_END_ALLOW_THREADS
    free(scratch);
    return Py_NewRef(Py_None);
}

static PyObject *copy(PyObject *module, PyObject *arguments) {
    BORROWED in = {0}, out = {0};
    int mirrored;
    if (!PyArg_ParseTuple(arguments, "O&O&p", readable, &in, writable, &out, &mirrored)) return NULL;
    Py_ssize_t count = plane_count(&in);
    if (!has_planes(&out, count, in.shape[in.ndim - 2], in.shape[in.ndim - 1]))
        return refuse("the arrays differ in shape");
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) FASTEST(copy)(plane_of(&in, i), plane_of(&out, i), mirrored);
    Py_END_ALLOW_THREADS
    return Py_NewRef(Py_None);
}

static PyObject *mix(PyObject *module, PyObject *arguments) {
    BORROWED view = {0};
    Mixing mixing;
    short (*by)[3] = mixing.factors;
    int *plus = mixing.offsets;
    if (!PyArg_ParseTuple(arguments, "O&((hhhi)(hhhi)(hhhi))", writable, &view, &by[0][0], &by[0][1], &by[0][2],
                          plus, &by[1][0], &by[1][1], &by[1][2], plus + 1, &by[2][0], &by[2][1], &by[2][2], plus + 2))
        return NULL;
    for (int c = 0; c < 3; c++)
        if (llabs(plus[c]) > 1 << 30) return refuse("an offset is too large");
    if (view.ndim < 3 || view.shape[0] != 3) return refuse("expected three channels [3, ..., h, w]");
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0, count = plane_count(&view) / 3; i < count; i++)
        mix_planes(plane_of(&view, i), plane_of(&view, count + i), plane_of(&view, 2 * count + i), mixing);
    Py_END_ALLOW_THREADS
    return Py_NewRef(Py_None);
}

static PyObject *look_up(PyObject *module, PyObject *arguments) {
    BORROWED view = {0}, table = {0};
    if (!PyArg_ParseTuple(arguments, "O&y*", writable, &view, &table)) return NULL;
    if (table.len != 256) return refuse("expected a table of 256 bytes");
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < plane_count(&view); i++) look_up_plane(plane_of(&view, i), table.buf);
    Py_END_ALLOW_THREADS
    return Py_NewRef(Py_None);
}

static PyObject *turn_hue(PyObject *module, PyObject *arguments) {
    BORROWED view = {0};
    float shift;
    int in_steps;
    if (!PyArg_ParseTuple(arguments, "O&fp", writable, &view, &shift, &in_steps)) return NULL;
    if (plane_count(&view) != 3 || !(shift >= 0 && shift < 256))
        return refuse("expected three planes, and a small shift");
    Plane planes[3] = {plane_of(&view, 0), plane_of(&view, 1), plane_of(&view, 2)};
    Py_BEGIN_ALLOW_THREADS
    FASTEST(turn_hue)(planes, shift, in_steps);
    Py_END_ALLOW_THREADS
    return Py_NewRef(Py_None);
}

static PyObject *project(PyObject *module, PyObject *arguments) {
    BORROWED in = {0}, out = {0}, fills = {0};
    Projecting job;
    float *m = job.matrix;
    if (!PyArg_ParseTuple(arguments, "O&O&(fffffffff)ify*", readable, &in, writable, &out, m, m + 1, m + 2, m + 3,
                          m + 4, m + 5, m + 6, m + 7, m + 8, &job.taps, &job.reach, &fills))
        return NULL;
    int fits = in.ndim == 3 && out.ndim == 3 && in.shape[0] == out.shape[0] && fills.len == in.shape[0];
    if (!fits || MIN(in.shape[1], in.shape[2]) <= 2 * BORDER || llabs(in.shape[1] * in.strides[1]) > LONGEST ||
        !(job.reach >= 0 && job.reach <= 0.5f))
        return refuse("expected planes with a border, and a fill for each");
    Py_BEGIN_ALLOW_THREADS
    FASTEST(project)(&in, &out, fills.buf, job);
    Py_END_ALLOW_THREADS
    return Py_NewRef(Py_None);
}

static PyObject *take(PyObject *module, PyObject *arguments) {
    BORROWED table = {0}, rows = {0}, out = {0};
    int width, are_inside;
    if (!PyArg_ParseTuple(arguments, "y*iy*w*", &table, &width, &rows, &out)) return NULL;
    int is_aligned = (uintptr_t)table.buf % 2 == 0 && (uintptr_t)rows.buf % 8 == 0 && (uintptr_t)out.buf % 8 == 0;
    if (!is_aligned || width < 1 || out.len / width != rows.len)
        return refuse("expected aligned arrays, and a row of `out` for each of `rows`");
    Py_BEGIN_ALLOW_THREADS
    are_inside = FASTEST(take)((Taking){table.buf, rows.buf, out.buf, table.len / 2 / width, rows.len / 8, width});
    Py_END_ALLOW_THREADS
    return are_inside ? Py_NewRef(Py_None) : PyErr_Format(PyExc_IndexError, "a row is not in the table");
}

#ifdef WITH_AVX2
static int as_table(PyObject *bytes, void *address) {
    Table *table = address;
    return PyBytes_AsStringAndSize(bytes, &table->bytes, &table->size) == 0;
}

static PyObject *decode_jpeg(PyObject *module, PyObject *arguments) {
    BORROWED content = {0}, view = {0};
    PyObject *channels;
    Py_ssize_t start;
    Jpeg jpeg;
    if (!PyArg_ParseTuple(arguments, "y*(ii)n(ii)iO!i(ii)O&p", &content, &jpeg.height, &jpeg.width, &start, &jpeg.down,
                          &jpeg.across, &jpeg.restart_interval, &PyTuple_Type, &channels, &jpeg.reduction, &jpeg.top,
                          &jpeg.left, writable, &view, &jpeg.checks_all))
        return NULL;
    Py_ssize_t count = PyTuple_Size(channels);
    if (!HAS_AVX2 || start < 0 || start > content.len || (count != 1 && count != 3))
        return refuse("this scan cannot be decoded here");
    jpeg.channels = (int)count;
    for (int c = 0; c < count; c++) {
        Tables *own = &jpeg.tables[c];
        if (!PyArg_ParseTuple(PyTuple_GetItem(channels, c), "O&O&O&", as_table, &own->steps, as_table, &own->dc,
                              as_table, &own->ac))
            return NULL;
    }
    if (plane_count(&view) != 3 || !is_decodable(&jpeg, plane_of(&view, 0)))
        return refuse("expected three planes that lie within a picture of a usual sampling");
    Plane out[3] = {plane_of(&view, 0), plane_of(&view, 1), plane_of(&view, 2)};
    int outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = decode_rectangle(&jpeg, (const uint8_t *)content.buf + start, content.len - start, out);
    Py_END_ALLOW_THREADS
    return outcome == OUT_OF_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(outcome == INTACT);
}
#endif

static PyObject *instructions(PyObject *module, PyObject *unused) {
    return PyUnicode_FromString(HAS_AVX2 ? "AVX2" : "portable C");
}

static PyMethodDef functions[] = {
    {"plan", plan, METH_VARARGS, NULL},
    {"resample", resample, METH_VARARGS, NULL},
    {"copy", copy, METH_VARARGS, NULL},
    {"mix", mix, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},
    {"turn_hue", turn_hue, METH_VARARGS, NULL},
    {"project", project, METH_VARARGS, NULL},
    {"take", take, METH_VARARGS, NULL},
#ifdef WITH_AVX2
    {"decode_jpeg", decode_jpeg, METH_VARARGS, NULL},
#endif
    {"instructions", instructions, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
