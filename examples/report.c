/* Drafts a report on one study, whose views are binary PGM files of 8 or 16 bits:
 *
 *   cc report.c $(pkg-config --cflags --libs ratchet) -o report
 *   ./report MODEL.ratchet FRONTAL.pgm [LATERAL.pgm]
 */
#include <ctype.h>
#include <ratchet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Returns the next number of a PGM header, or 0. */
static int read_number(char** at) {
  while (**at == '#' || isspace((unsigned char)**at)) *at += **at == '#' ? strcspn(*at, "\n") : 1;
  const long number = strtol(*at, at, 10);
  return number > 0 && number <= 65535 ? (int)number : 0;
}

/* Returns whether it could. The caller frees the pixels either way. */
static int read_pixels(FILE* file, ratchet_image* image) {
  char header[1024] = "";
  if (fread(header, 1, sizeof header - 1, file) < 2 || ferror(file)) return 0;
  if (strncmp(header, "P5", 2) != 0) return 0;
  char* at = header + 2;
  image->struct_size = sizeof *image;
  image->columns = read_number(&at);
  image->rows = read_number(&at);
  const int white = read_number(&at);
  const size_t count = (size_t)image->rows * image->columns;
  if (count == 0 || white == 0 || fseek(file, at + 1 - header, SEEK_SET) != 0) return 0;

  float* pixels = calloc(count, sizeof *pixels);
  image->pixels = pixels;
  image->type = RATCHET_FLOAT32;
  image->byte_count = count * sizeof *pixels;
  for (size_t i = 0; pixels && i < count; ++i) {
    unsigned char bytes[2] = {0, 0}; /* the high one first */
    if (!(white > 255 ? fread(bytes, 2, 1, file) : fread(bytes + 1, 1, 1, file))) return 0;
    pixels[i] = (float)(bytes[0] * 256 + bytes[1]) / (float)white;
  }
  return pixels != NULL;
}

static int read_pgm(const char* path, ratchet_image* image) {
  FILE* file = fopen(path, "rb");
  const int is_read = file && read_pixels(file, image);
  if (file) fclose(file);
  if (!is_read) fprintf(stderr, "%s: cannot be read as a binary PGM file.\n", path);
  return is_read;
}

static int print_token(void* user_data, size_t study, ratchet_text token) {
  (void)user_data, (void)study;
  fwrite(token.data, 1, token.length, stdout);
  return fflush(stdout); /* cancels if the output has failed */
}

static void print_evidence(const ratchet_report* report) {
  printf("\n\n");
  for (size_t i = 0; i < report->observation_count; ++i) {
    const ratchet_observation* seen = &report->observations[i];
    if (seen->state == RATCHET_ABSENT) continue;
    printf("%s %s %.3f, box %d %d %d %d\n", seen->name,
           seen->state == RATCHET_PRESENT ? "present" : "uncertain", seen->probability,
           seen->box.left, seen->box.top, seen->box.right, seen->box.bottom);
  }
  for (size_t i = 0; i < report->sentence_count; ++i) {
    const ratchet_sentence* s = &report->sentences[i];
    printf("view %d, box %d %d %d %d: %s\n", s->image, s->box.left, s->box.top, s->box.right,
           s->box.bottom, s->text.data);
  }
  for (size_t i = 0; i < report->warning_count; ++i) {
    printf("warning %s: %s\n", report->warnings[i].code, report->warnings[i].message);
  }
  puts("Machine-written draft. Not checked by a clinician, and not for diagnosis.");
}

static int draft(const char* path, const ratchet_image* views, size_t count) {
  const ratchet_generate_options options = {.struct_size = sizeof options, .on_token = print_token};
  ratchet_model* model = NULL;
  ratchet_study* study = NULL;
  const ratchet_report* report = NULL;
  ratchet_status status = ratchet_model_load(path, NULL, &model);
  if (status == RATCHET_OK) status = ratchet_study_create(model, views, count, 0, &study);
  if (status == RATCHET_OK) status = ratchet_generate(&study, 1, &options, &report);
  if (status == RATCHET_OK) {
    print_evidence(report);
  } else {
    fprintf(stderr, "%s\n", ratchet_last_error());
  }
  ratchet_report_free(report);
  ratchet_study_free(study);
  ratchet_model_free(model);
  return status == RATCHET_OK;
}

int main(int argc, char** argv) {
  enum { MAX_VIEWS = 8 };
  const int count = argc - 2;
  if (count < 1 || count > MAX_VIEWS) {
    fprintf(stderr, "Usage: report MODEL.ratchet VIEW.pgm... (up to %d)\n", MAX_VIEWS);
    return 2;
  }
  ratchet_image views[MAX_VIEWS] = {{0}};
  int ok = 1;
  for (int i = 0; ok && i < count; ++i) ok = read_pgm(argv[i + 2], &views[i]);
  ok = ok && draft(argv[1], views, count);
  for (int i = 0; i < count; ++i) free((void*)views[i].pixels);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
