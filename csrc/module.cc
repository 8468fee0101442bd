// ratchet_trt._engine. python/ratchet_trt/_engine.pyi gives the signatures.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "base/crc32c.h"
#include "cpu/kernels/dispatch.h"
#include "cpu/limits.h"
#include "errors.h"
#include "gil.h"
#include "gpu/networks.h"
#include "runtime/generation.h"
#include "runtime/model.h"
#include "text/checks.h"
#include "text/sentences.h"

namespace ratchet {
namespace {

namespace py = pybind11;
using py::literals::operator""_a;
using WithoutGil = py::call_guard<GilRelease>;
using Pixels = py::array_t<float, py::array::c_style>;
using TaggedPixels = std::tuple<Pixels, std::string, std::string, std::string>;

template <typename T>
py::array_t<T> to_array(const std::vector<T>& values) {
  return py::array_t<T>(std::ssize(values), values.data());
}

PreparedStudy prepare(const Model& model, const std::vector<TaggedPixels>& study) {
  std::vector<View> views;
  views.reserve(study.size());
  for (const auto& [pixels, modality, body_part, view_position] : study) {
    if (pixels.ndim() != 2) throw py::value_error("expected an array of rows and columns");
    const Image image{pixels.data(), static_cast<int>(pixels.shape(0)),
                      static_cast<int>(pixels.shape(1))};
    views.push_back({image, modality, body_part, view_position});
  }
  const GilRelease unlocked;
  return model.prepare(views);
}

py::array_t<float> logits(const Model& model, const PreparedStudy& study,
                          const std::vector<int>& tokens) {
  const std::vector<float> values = [&] {
    const GilRelease unlocked;
    return model.logits(study, tokens);
  }();
  return to_array(values).reshape({std::ssize(tokens), ptrdiff_t{-1}});
}

void bind_files(py::module_& module) {
  py::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::kFp32)
      .value("fp16", Precision::kFp16)
      .value("int8", Precision::kInt8);

  module.attr("FORMAT_VERSION") = kFormatVersion;
  module.def(
      "crc32c",
      [](const py::array_t<uint8_t, py::array::c_style>& bytes, uint32_t previous) {
        const std::span data(bytes.data(), static_cast<size_t>(bytes.size()));
        const GilRelease unlocked;
        return crc32c(std::as_bytes(data), previous);
      },
      "data"_a, "previous"_a = 0);
  module.def(
      "check_file",
      [](const std::filesystem::path& path) { return ModelFile(path).container.all_metadata(); },
      WithoutGil());
}

template <typename Rectangle>
py::tuple edges(const Rectangle& r) {
  return py::make_tuple(r.left, r.top, r.right, r.bottom);
}

py::list edges_of_each(std::span<const Box> boxes) {
  py::list list;
  for (const Box& box : boxes) list.append(edges(box));
  return list;
}

void bind_report(py::module_& module) {
  module.def("loops", &loops);
  module.def("cue_of_prior_study", &cue_of_prior_study);

  py::class_<Sentence>(module, "Sentence")
      .def_readonly("text", &Sentence::text)
      .def_readonly("confidence", &Sentence::confidence)
      .def_readonly("image", &Sentence::image)
      .def_property_readonly("box", [](const Sentence& s) { return edges(s.box); })
      .def_property_readonly(
          "token_range", [](const Sentence& s) { return std::pair(s.tokens.begin, s.tokens.end); });

  py::class_<Warning>(module, "Warning")
      .def_readonly("code", &Warning::code)
      .def_readonly("message", &Warning::message);

  py::class_<Tag>(module, "Tag")
      .def_readonly("name", &Tag::name)
      .def_readonly("probability", &Tag::probability)
      .def_readonly("reported", &Tag::reported);

  py::class_<Regions>(module, "Regions")
      .def_property_readonly(
          "lungs",
          [](const Regions& r) { return r.lungs ? py::object(edges(*r.lungs)) : py::none(); })
      .def_property_readonly("crop", [](const Regions& r) { return edges(r.crop); })
      .def_readonly("patch_map", &Regions::patch_map)
      .def_property_readonly("patches", [](const Regions& r) { return edges_of_each(r.patches); });

  py::class_<Report>(module, "Report")
      .def_readonly("abnormality", &Report::abnormality)
      .def_readonly("tags", &Report::tags)
      .def_readonly("regions", &Report::regions)
      .def_readonly("text", &Report::text)
      .def_readonly("findings", &Report::findings)
      .def_readonly("impression", &Report::impression)
      .def_readonly("token_ids", &Report::token_ids)
      .def_readonly("tokens", &Report::tokens)
      .def_readonly("token_images", &Report::token_images)
      .def_readonly("passes", &Report::passes)
      .def_readonly("images", &Report::images)
      .def_readonly("sentences", &Report::sentences)
      .def_readonly("warnings", &Report::warnings)
      .def_property_readonly("logprobs", [](const Report& r) { return to_array(r.logprobs); })
      .def_property_readonly("attention", [](const Report& r) { return to_array(r.attention); })
      .def_property_readonly("head_attention",
                             [](const Report& r) { return to_array(r.head_attention); })
      .def_property_readonly("token_boxes",
                             [](const Report& r) { return edges_of_each(r.token_boxes); })
      .def_property_readonly("grids",
                             [](const Report& r) {
                               py::list grids;
                               for (const auto& grid : r.grids) {
                                 grids.append(grid ? py::object(edges(*grid)) : py::none());
                               }
                               return grids;
                             })
      .def_property_readonly(
          "stop_reason",
          [](const Report& r) { return r.stop_reason == StopReason::kEnd ? "end" : "limit"; })
      .def_property_readonly("timings", [](const Report& r) {
        return py::dict("preprocess"_a = r.timings.preprocess, "encode"_a = r.timings.encode,
                        "decode"_a = r.timings.decode);
      });
}

void bind_model(py::module_& module) {
  module.attr("MAX_BATCH") = kMaxSlots;
  module.attr("ENCODER_BATCH") = gpu::kEncoderBatch;
  module.attr("STEP_BATCH_SIZES") = gpu::kStepBatchSizes;
  module.def("selected_kernels", [] { return cpu::select_kernels().name; });
  module.def("supported_kernels", [] {
    py::list names;
    for (const cpu::Kernels* table : cpu::supported_kernels()) names.append(table->name);
    return names;
  });

  module.def(
      "measure_limits",
      [](int threads, size_t bytes) {
        const auto limits = cpu::measure_limits(cpu::select_kernels(), threads, bytes);
        return std::pair(limits.gigaflops, limits.gigabytes_per_second);
      },
      "threads"_a, "bytes"_a, WithoutGil());

  py::class_<Sampling>(module, "Sampling")
      .def(py::init<float, int, float, std::optional<uint64_t>>(), "temperature"_a, "top_k"_a,
           "top_p"_a, "seed"_a);

  py::class_<GenerateOptions>(module, "GenerateOptions")
      .def(py::init<>())
      .def_readwrite("max_tokens", &GenerateOptions::max_tokens)
      .def_readwrite("min_tokens", &GenerateOptions::min_tokens)
      .def_readwrite("beam_size", &GenerateOptions::beam_size)
      .def_readwrite("sampling", &GenerateOptions::sampling)
      .def_readwrite("prefix", &GenerateOptions::prefix)
      .def_readwrite("only_prefix", &GenerateOptions::only_prefix)
      .def_readwrite("draft", &GenerateOptions::draft);

  py::class_<ChosenView>(module, "ChosenView")
      .def_readonly("index", &ChosenView::index)
      .def_property_readonly("pixels", [](const ChosenView& v) {
        return to_array(v.input.pixels).reshape({v.input.rows, v.input.columns});
      });

  py::class_<PreparedStudy>(module, "PreparedStudy")
      .def_readonly("views", &PreparedStudy::views)
      .def_readonly("warnings", &PreparedStudy::warnings);

  py::class_<Generation>(module, "Generation")
      .def("next_text", &Generation::next_text, WithoutGil())
      .def("finish", &Generation::finish, WithoutGil());

  const py::class_<Accelerator> opaque(module, "Accelerator");

  py::class_<Agreement>(module, "Agreement")
      .def_readonly("tokens", &Agreement::tokens)
      .def_readonly("same_tokens", &Agreement::same_tokens)
      .def_readonly("logit_error", &Agreement::logit_error)
      .def_readonly("attention_error", &Agreement::attention_error)
      .def_readonly("feature_error", &Agreement::feature_error)
      .def_readonly("limit", &Agreement::limit)
      .def_property_readonly("passed", &Agreement::passed);

  py::class_<Model>(module, "Model")
      .def(py::init([](const std::filesystem::path& path, std::optional<Precision> precision,
                       std::optional<int> threads, const std::optional<Accelerator>& accelerator,
                       bool fold_attention) {
             const GilRelease unlocked;
             return std::make_unique<Model>(
                 path, LoadOptions{precision, threads, accelerator, fold_attention});
           }),
           "path"_a, "precision"_a, "threads"_a, "accelerator"_a, "fold_attention"_a = true)
      .def_property_readonly("precision", &Model::precision)
      .def_property_readonly("threads", &Model::threads)
      .def_property_readonly("execution", &Model::execution)
      .def_property_readonly("slowdown", &Model::slowdown)
      .def_property_readonly("tokenizer", &Model::tokenizer)
      .def_property_readonly("positions",
                             [](const Model& m) { return m.config().decoder.positions; })
      .def_property_readonly("max_views", [](const Model& m) { return m.config().views; })
      .def_property_readonly("card", &Model::card)
      .def_property_readonly("checksum", &Model::checksum)
      .def_property_readonly("attention_shape",
                             [](const Model& model) {
                               const BufferShape& grid = model.config().encoder.output();
                               return py::make_tuple(model.config().decoder.heads, grid.rows,
                                                     grid.columns);
                             })
      .def("check", [](const Model& model,
                       const GenerateOptions& options) { check_options(options, model.config()); })
      .def("verify", &Model::verify, WithoutGil())
      .def("prepare", &prepare)
      .def("logits", &logits)
      .def("decode",
           [](const Model& model, const std::vector<int>& tokens) {
             return join(model.vocabulary().decode(tokens));
           })
      .def(
          "generate",
          [](const Model& model, std::vector<PreparedStudy> studies,
             const GenerateOptions& options) {
            return Generation(model, std::move(studies), options).finish();
          },
          WithoutGil())
      .def(
          "stream",
          [](const Model& model, const PreparedStudy& study, const GenerateOptions& options) {
            return std::make_unique<Generation>(model, std::vector{study}, options,
                                                SessionPool::Admission::kImmediate);
          },
          py::keep_alive<0, 1>(), WithoutGil());
}

}  // namespace
}  // namespace ratchet

PYBIND11_MODULE(_engine, module) {
  pybind11::register_local_exception_translator(ratchet::translate_error);
  ratchet::bind_files(module);
  ratchet::bind_report(module);
  ratchet::bind_model(module);
}
