/* write_reports MODEL [NAME=VALUE]... < pixels
 *
 * The whole C API as a program. It prints JSON: the model, and then each caller's reports. A
 * failure's status is its exit status. tests/support/c_library.py makes the arguments.
 */
#include <pthread.h>
#include <ratchet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 256 };

static ratchet_load_options load = {.struct_size = sizeof load};
static ratchet_generate_options generate = {.struct_size = sizeof generate};
static ratchet_image views[MOST];
static size_t view_count;
static size_t study_ends[MOST];
static size_t study_count;
static int32_t prefix[MOST];
static uint64_t seed;
static uint32_t flags;
static int32_t caller_count = 1;
static ratchet_model* model;

static void check(ratchet_status status) {
  if (status == RATCHET_OK) return;
  fputs(ratchet_last_error(), stderr);
  exit((int)status);
}

static void set(const char* name, const char* value) {
  ratchet_image* view = &views[view_count];
  const unsigned long long whole = strtoull(value, NULL, 10);
#define IS(text) (strcmp(name, text) == 0)
  const struct {
    const char* name;
    int32_t* number;
    const char** text;
  } fields[] = {{"backend", NULL, &load.backend},
                {"precision", NULL, &load.precision},
                {"second_reader", NULL, &load.second_reader},
                {"patient_age", NULL, &view->patient_age},
                {"device", &load.device, NULL},
                {"threads", &load.threads, NULL},
                {"no_folding", &load.no_folding, NULL},
                {"max_tokens", &generate.max_tokens, NULL},
                {"min_tokens", &generate.min_tokens, NULL},
                {"beam_size", &generate.beam_size, NULL},
                {"top_k", &generate.top_k, NULL},
                {"only_prefix", &generate.only_prefix, NULL},
                {"no_draft", &generate.no_draft, NULL},
                {"callers", &caller_count, NULL},
                {"rows", &view->rows, NULL},
                {"columns", &view->columns, NULL},
                {"type", &view->type, NULL},
                {"modality", NULL, &view->modality},
                {"body_part", NULL, &view->body_part},
                {"view_position", NULL, &view->view_position},
                {"presentation_intent", NULL, &view->presentation_intent}};
  for (size_t i = 0; i < sizeof fields / sizeof *fields; ++i) {
    if (IS(fields[i].name) && fields[i].text) *fields[i].text = value;
    if (IS(fields[i].name) && fields[i].number) *fields[i].number = (int32_t)whole;
  }
  if (IS("temperature")) generate.temperature = strtof(value, NULL);
  if (IS("top_p")) generate.top_p = strtof(value, NULL);
  if (IS("seed")) seed = whole, generate.seed = &seed;
  if (IS("prefix")) prefix[generate.prefix_length++] = (int32_t)whole, generate.prefix = prefix;
  if (IS("flags")) flags = (uint32_t)whole;
  if (IS("row_stride")) view->row_stride = whole;
  if (IS("end_of_study")) study_ends[study_count++] = view_count;
  if (IS("byte_count")) { /* ends a view */
    void* pixels = malloc(whole);
    view->struct_size = sizeof *view;
    view->byte_count = fread(pixels, 1, whole, stdin);
    view->pixels = pixels;
    ++view_count;
  }
}

static void* write_reports(void* reports) {
  ratchet_study* studies[MOST];
  for (size_t i = 0, first = 0; i < study_count; first = study_ends[i++]) {
    check(ratchet_study_create(model, views + first, study_ends[i] - first, flags, &studies[i]));
  }
  check(ratchet_generate(studies, study_count, &generate, (const ratchet_report**)reports));
  for (size_t i = 0; i < study_count; ++i) ratchet_study_free(studies[i]);
  return NULL;
}

/* Each value is followed by a comma, which the reader drops before a bracket. */
static void print_text(ratchet_text text) {
  printf(text.data ? "\"" : "null,");
  if (!text.data) return;
  for (size_t i = 0; i < text.length; ++i) {
    const unsigned char c = text.data[i];
    printf(c < ' ' || strchr("\"\\,", c) ? "\\u%04x" : "%c", c);
  }
  printf("\",");
}

static void print_string(const char* s) { print_text((ratchet_text){s, s ? strlen(s) : 0}); }
static void print_number(double number) { printf("%.17g,", number); }
static void print_box(ratchet_box b) { printf("[%d,%d,%d,%d],", b.left, b.top, b.right, b.bottom); }

static void print_grid(ratchet_bounds b) {
  printf("[%.17g,%.17g,%.17g,%.17g],", b.left, b.top, b.right, b.bottom);
}

static void print_sentence(ratchet_sentence s) {
  printf("{\"token_range\":[%zu,%zu],", s.first_token, s.first_token + s.token_count);
  printf("\"confidence\":%.17g,\"image\":%d,\"box\":", s.confidence, s.image), print_box(s.box);
  printf("\"text\":"), print_text(s.text), printf("},");
}

static void print_warning(ratchet_warning w) {
  printf("{\"code\":\"%s\",\"message\":", w.code), print_string(w.message), printf("},");
}

static void print_tag(ratchet_tag t) {
  printf("["), print_text(t.name), printf("%.17g,%d],", t.probability, t.reported);
}

#define FIELD(name, print) printf("\"" #name "\":"), print(r->name)
#define ARRAY(name, print, count)                         \
  printf("\"" #name "\":[");                              \
  for (size_t i = 0; i < (count); ++i) print(r->name[i]); \
  printf("],")

static void print_observation(ratchet_observation observation) {
  const ratchet_observation* r = &observation;
  printf("{");
  FIELD(name, print_string);
  FIELD(probability, print_number);
  FIELD(state, print_number);
  FIELD(image, print_number);
  FIELD(box, print_box);
  FIELD(grid, print_grid);
  ARRAY(map, print_number, r->rows * r->columns);
  printf("},");
}

static void print_regions(ratchet_regions regions) {
  const ratchet_regions* r = &regions;
  printf("{");
  FIELD(lungs, print_box);
  FIELD(crop, print_box);
  ARRAY(patches, print_box, RATCHET_PATCHES);
  ARRAY(patch_map, print_number, RATCHET_PATCHES);
  printf("},");
}

/* NOLINTNEXTLINE(readability-function-cognitive-complexity) */
static void print_report(const ratchet_report* r) {
  const size_t attention = r->token_count * r->images * r->rows * r->columns;
  printf("{\"shape\":[%zu,%zu,%zu,%zu],", r->heads, r->images, r->rows, r->columns);
  printf("\"timings\":[%g,%g,%g,%g],", r->read_ms, r->preprocess_ms, r->encode_ms, r->decode_ms);
  FIELD(text, print_text);
  FIELD(findings, print_text);
  FIELD(impression, print_text);
  FIELD(stop_reason, print_string);
  ARRAY(sentences, print_sentence, r->sentence_count);
  ARRAY(warnings, print_warning, r->warning_count);
  ARRAY(warning_sentences, print_number, r->warning_count);
  ARRAY(observations, print_observation, r->observation_count);
  ARRAY(token_ids, print_number, r->token_count);
  ARRAY(tokens, print_text, r->token_count);
  ARRAY(logprobs, print_number, r->token_count);
  ARRAY(token_images, print_number, r->token_count);
  ARRAY(token_boxes, print_box, r->token_count);
  ARRAY(attention, print_number, attention);
  ARRAY(head_attention, print_number, attention * r->heads);
  ARRAY(grids, print_grid, r->images);
  ARRAY(abnormality, print_number, r->abnormality ? 1U : 0U);
  ARRAY(tags, print_tag, r->tag_count);
  ARRAY(regions, print_regions, r->regions ? r->images : 0);
  printf("},");
}

static void print_model(const ratchet_model_info* r) {
  printf("{\"version\":\"%s\",\"max_views\":%zu,", ratchet_version(), r->max_views);
  FIELD(backend, print_string);
  FIELD(precision, print_string);
  FIELD(why_not_cuda, print_string);
  FIELD(execution, print_string);
  FIELD(card, print_string);
  ARRAY(observations, print_string, r->observation_count);
  FIELD(threads, print_number);
  FIELD(max_tokens, print_number);
  printf("},");
}

int main(int argc, char** argv) {
  for (int i = 2; i < argc; ++i) {
    char* equals = strchr(argv[i], '=');
    *equals = '\0';
    set(argv[i], equals + 1);
  }
  check(ratchet_model_load(argv[1], &load, &model));
  printf("["), print_model(ratchet_model_describe(model));

  static const ratchet_report* reports[MOST][MOST];
  pthread_t callers[MOST];
  const int count = caller_count;
  for (int i = 0; i < count; ++i) {
    pthread_create(&callers[i], NULL, write_reports, (void*)reports[i]);
  }
  for (int i = 0; i < count; ++i) pthread_join(callers[i], NULL);
  ratchet_model_free(model);
  for (int i = 0; i < count; ++i) {
    for (size_t study = 0; study < study_count; ++study) {
      print_report(reports[i][study]);
      ratchet_report_free(reports[i][study]);
    }
  }
  printf("]");
  return 0;
}
