/* libratchet drafts chest X-ray reports. A draft is machine-written, and not for diagnosis.
 *
 *   ratchet_model* model;
 *   ratchet_study* study;
 *   const ratchet_report* report;
 *   if (ratchet_model_load("chest.ratchet", NULL, &model) ||
 *       ratchet_study_create(model, &image, 1, 0, &study) ||
 *       ratchet_generate(&study, 1, NULL, &report)) puts(ratchet_last_error());
 *
 * Threads. Any number may use a model, a study or a report at once. A study keeps its model
 * loaded, and a report needs neither. So they can be freed in any order, and a model even while its
 * reports are being written. As with free(), a handle must not be used once it is freed.
 *
 * Structs. Set `struct_size` to the struct's sizeof, and the other fields to zero, which is each
 * one's default. Releases only append to such structs, and never change the others.
 */
#ifndef RATCHET_H
#define RATCHET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum ratchet_status {
  RATCHET_OK = 0,
  RATCHET_CANCELLED = 1, /* by the callback */
  RATCHET_ARGUMENT_ERROR = 2,
  RATCHET_IMAGE_ERROR = 3,
  RATCHET_MODEL_ERROR = 4,
  RATCHET_BACKEND_ERROR = 5,
  RATCHET_OUT_OF_MEMORY = 6,
  RATCHET_INTERNAL_ERROR = 7
} ratchet_status;

/* Why this thread's last failed call failed, and what to do. Valid until its next failure. */
const char* ratchet_last_error(void);

/* The library's release, as "0.1.0". */
const char* ratchet_version(void);

/* Models */

typedef struct ratchet_model ratchet_model;

typedef struct ratchet_load_options {
  size_t struct_size;
  const char* backend;   /* "cuda" or "cpu", or "auto" for the first that works */
  const char* precision; /* "fp32", "fp16" or "int8"; "auto" is the file's own, or fp16 on a GPU */
  int32_t device;        /* the GPU's index */
  int32_t threads;       /* by default the cores that this process may use, up to 8 */
  int32_t no_folding;    /* loads a model with wide heads sooner, and runs it more slowly */
  int32_t reserved;
  const char* second_reader; /* a model file against whose observations each report is checked */
} ratchet_load_options;

typedef struct ratchet_model_info {
  size_t struct_size;
  const char* backend;
  const char* precision;
  const char* why_not_cuda; /* where "auto" chose the CPU, and otherwise NULL */
  const char* execution;    /* how it runs, in a few words for a bug report */
  const char* card;         /* JSON: its name, data, licence and intended use */
  int32_t threads;
  int32_t max_tokens;              /* the most that it can write */
  size_t max_views;                /* the most of a study that it reads */
  size_t observation_count;        /* in every report; 0 for a model that only writes */
  const char* const* observations; /* their names */
} ratchet_model_info;

/* `options` may be NULL. The file is not needed afterwards. */
ratchet_status ratchet_model_load(const char* path, const ratchet_load_options* options,
                                  ratchet_model** model);

/* Valid until the model is freed. */
const ratchet_model_info* ratchet_model_describe(const ratchet_model* model);

void ratchet_model_free(ratchet_model* model);

/* Studies */

typedef struct ratchet_study ratchet_study;

enum {
  RATCHET_UINT8 = 1,
  RATCHET_UINT16 = 2, /* scaled by the values in use: 12-bit data is white at 4095 */
  RATCHET_FLOAT32 = 3 /* from 0 to 1 */
};

/* Grey values as a viewer shows them: windowed, upright, and with bone bright. */
typedef struct ratchet_image {
  size_t struct_size;
  const void* pixels; /* in this machine's byte order, at any alignment */
  size_t byte_count;  /* that may be read at `pixels` */
  size_t row_stride;  /* in bytes; by default there are no gaps */
  int32_t rows;
  int32_t columns;
  int32_t type; /* RATCHET_UINT8, RATCHET_UINT16 or RATCHET_FLOAT32 */
  int32_t reserved;
  /* DICOM's Modality, BodyPartExamined, ViewPosition and PresentationIntentType, where known. */
  const char* modality;
  const char* body_part;
  const char* view_position;
  const char* presentation_intent;
  const char* patient_age; /* DICOM's PatientAge, as "007Y". Nothing is ruled out in a child. */
} ratchet_image;

/* With neither flag, a study with no chest radiograph in it is a RATCHET_IMAGE_ERROR. */
enum {
  RATCHET_STRICT = 1, /* so is every other doubt about an image */
  RATCHET_LENIENT = 2 /* every doubt is only a warning */
};

/* Checks and resizes the views of one examination, which are not needed afterwards. */
ratchet_status ratchet_study_create(const ratchet_model* model, const ratchet_image* views,
                                    size_t view_count, uint32_t flags, ratchet_study** study);

void ratchet_study_free(ratchet_study* study);

/* Reports */

/* UTF-8. A NUL follows it, but a model could also write one inside it. */
typedef struct ratchet_text {
  const char* data;
  size_t length;
} ratchet_text;

/* Gets each token's text, on the caller's thread, and returns nonzero to cancel. It must return,
 * and may call the library but not free this call's studies. Beam search has no text until its end.
 */
typedef int (*ratchet_token_callback)(void* user_data, size_t study, ratchet_text token);

typedef struct ratchet_generate_options {
  size_t struct_size;
  int32_t max_tokens; /* 128 by default; both limits count the prefix */
  int32_t min_tokens;
  int32_t beam_size;
  float temperature; /* above 0 turns on sampling, which the next three steer */
  int32_t top_k;
  float top_p;
  const uint64_t* seed;  /* makes sampling repeatable */
  const int32_t* prefix; /* the ids of the report's first tokens */
  size_t prefix_length;
  int32_t only_prefix; /* ends the report there, which gives the evidence for that text */
  int32_t no_draft;    /* forbids speculative decoding, which never changes a result */
  ratchet_token_callback on_token; /* with one, studies are written in turn and not in batches */
  void* user_data;
} ratchet_generate_options;

/* In the pixels of a view as it was given. `right` and `bottom` are exclusive. */
typedef struct ratchet_box {
  int32_t left, top, right, bottom;
} ratchet_box;

typedef struct ratchet_bounds {
  double left, top, right, bottom;
} ratchet_bounds;

typedef struct ratchet_sentence {
  ratchet_text text;
  float confidence; /* the geometric mean of its tokens' probabilities */
  int32_t image;    /* the view that it attends to most */
  ratchet_box box;  /* round its attention in that view; not a lesion's location */
  size_t first_token;
  size_t token_count;
} ratchet_sentence;

typedef struct ratchet_warning {
  const char* code; /* stable, such as "cut_off" or "not_chest" */
  const char* message;
} ratchet_warning;

typedef struct ratchet_tag {
  ratchet_text name;
  float probability;
  int32_t reported; /* the decoder was told that it is there */
} ratchet_tag;

enum { RATCHET_PATCHES = 16 };

/* What a hierarchical model made of one view. None of it is a lesion's location. */
typedef struct ratchet_regions {
  ratchet_box lungs;                    /* 0 where none were found */
  ratchet_box crop;                     /* all that the model saw */
  ratchet_box patches[RATCHET_PATCHES]; /* 4 rows of 4, which overlap; empty over padding */
  float patch_map[RATCHET_PATCHES];     /* each patch's probability of being abnormal */
} ratchet_regions;

enum { RATCHET_ABSENT = 0, RATCHET_UNCERTAIN = 1, RATCHET_PRESENT = 2 };

/* What a model judged of one finding. Show its box and map only if it is not absent. */
typedef struct ratchet_observation {
  const char* name; /* such as "effusion" */
  float probability;
  int32_t state; /* RATCHET_ABSENT, RATCHET_UNCERTAIN or RATCHET_PRESENT */
  int32_t image; /* the view that shows it best */
  ratchet_box box;
  size_t rows, columns;
  const float* map;    /* [rows, columns]: each cell's share of the evidence */
  ratchet_bounds grid; /* where the rows and columns lie in that view */
} ratchet_observation;

typedef struct ratchet_report {
  size_t struct_size;
  ratchet_text text;
  ratchet_text findings; /* `data` is NULL in these two unless the model writes sections */
  ratchet_text impression;
  const char* stop_reason; /* "end" or "limit" */

  size_t sentence_count;
  const ratchet_sentence* sentences;
  size_t warning_count;
  const ratchet_warning* warnings;

  size_t token_count; /* without the start and end tokens */
  const int32_t* token_ids;
  const ratchet_text* tokens; /* joined, they are `text` */
  const float* logprobs;
  const int32_t* token_images;    /* the view that each attends to most */
  const ratchet_box* token_boxes; /* each in that view */

  size_t heads, images, rows, columns;
  const float* attention;      /* [token_count, images, rows, columns], the mean over heads */
  const float* head_attention; /* [token_count, heads, images, rows, columns] */
  const ratchet_bounds* grids; /* where the rows and columns lie in each view; 0 if not read */

  double read_ms, preprocess_ms, encode_ms, decode_ms;

  /* These are NULL or 0 unless the model is hierarchical. */
  const float* abnormality; /* the probability that the study is abnormal */
  size_t tag_count;
  const ratchet_tag* tags;        /* the likeliest first; for a normal study, only "normal" */
  const ratchet_regions* regions; /* one for each view; 0 if not read */

  size_t observation_count;
  const ratchet_observation* observations;
  const int32_t* warning_sentences; /* for each warning, the sentence that it is about, or -1 */
} ratchet_report;

/* Writes a report for each of one model's studies, in batches. `options` may be NULL. After a
 * failure, every report is NULL. */
ratchet_status ratchet_generate(ratchet_study* const* studies, size_t count,
                                const ratchet_generate_options* options,
                                const ratchet_report** reports);

void ratchet_report_free(const ratchet_report* report);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
