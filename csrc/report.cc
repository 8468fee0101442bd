#include "report/report.h"

#include <pybind11/stl.h>

#include "module.h"
#include "text/checks.h"
#include "text/claims.h"

namespace ratchet {
namespace {

template <typename Rectangle>
py::tuple edges(const Rectangle& r) {
  return py::make_tuple(r.left, r.top, r.right, r.bottom);
}

py::list edges_of_each(std::span<const Box> boxes) {
  py::list list;
  for (const Box& box : boxes) list.append(edges(box));
  return list;
}

}  // namespace

void bind_report(py::module_& module) {
  module.def("loops", &loops);
  module.def("cue_of_prior_study", &cue_of_prior_study);
  module.def("read_claims", [](const std::string& text) { return read_claims(text); });
  module.def("covers", &covers);

  py::class_<Claim>(module, "Claim")
      .def_readonly("subject", &Claim::subject)
      .def_property_readonly("stance", named(&Claim::stance, "denied", "doubted", "asserted"));

  py::class_<Observation>(module, "Observation")
      .def_readonly("name", &Observation::name)
      .def_readonly("probability", &Observation::probability)
      .def_readonly("image", &Observation::image)
      .def_property_readonly("state", [](const Observation& o) { return name_of(o.state); })
      .def_property_readonly("box", [](const Observation& o) { return edges(o.box); })
      .def_property_readonly("grid", [](const Observation& o) { return edges(o.map.grid); })
      .def_property_readonly("seen", [](const Observation& o) { return edges(o.map.seen); })
      .def_property_readonly("shares", [](const Observation& o) {
        return to_array(o.map.shares).reshape({o.map.rows, o.map.columns});
      });

  py::class_<Sentence>(module, "Sentence")
      .def_readonly("text", &Sentence::text)
      .def_readonly("confidence", &Sentence::confidence)
      .def_readonly("image", &Sentence::image)
      .def_property_readonly("box", [](const Sentence& s) { return edges(s.box); })
      .def_property_readonly(
          "token_range", [](const Sentence& s) { return std::pair(s.tokens.begin, s.tokens.end); });

  py::class_<Warning>(module, "Warning")
      .def_readonly("code", &Warning::code)
      .def_readonly("message", &Warning::message)
      .def_readonly("sentence", &Warning::sentence);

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
      .def_property_readonly("abnormality",
                             [](const Report& r) { return r.assessment.abnormality; })
      .def_property_readonly("observations",
                             [](const Report& r) { return r.assessment.all_observations(); })
      .def_property_readonly("tags", [](const Report& r) { return r.assessment.tags; })
      .def_property_readonly("regions", [](const Report& r) { return r.assessment.regions; })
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
      .def_property_readonly("stop_reason", named(&Report::stop_reason, "end", "limit"))
      .def_property_readonly("timings", [](const Report& r) {
        return py::dict("preprocess"_a = r.timings.preprocess, "encode"_a = r.timings.encode,
                        "decode"_a = r.timings.decode);
      });
}

}  // namespace ratchet
