"""Networks as their owners write them, from torch.nn and timm alone."""

import contextlib
import math

import numpy as np
import tokenizers
import torch
from PIL import Image
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers
from torch import nn

# A torchvision that was built for another PyTorch lacks its compiled operators, which no DenseNet
# uses, and refuses to be imported until they are declared.
try:
    import torchvision
except RuntimeError:
    for operator in ("nms", "qnms"):
        with contextlib.suppress(RuntimeError):
            torch.library.define(
                f"torchvision::{operator}", "(Tensor a, Tensor b, float c) -> Tensor"
            )
    import torchvision
import timm
from torchvision import transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZES = {"growth_rate": 8, "block_config": (2, 2, 2), "bn_size": 2}
CHANNELS = 32
SENTENCES = [
    "The heart is enlarged, and there is a left effusion.",
    "No pneumothorax or effusion. The lungs are clear.",
    "Größe: 1.5 cm; it isn't new.",
]
SPECIAL = ["[UNK]", "[EOS]", "[PAD]", "[BOS]"]


def densenet(library="torchvision", classes=1000, channels=3):
    torch.manual_seed(0)
    if library == "timm":
        network = timm.models.DenseNet(num_classes=classes, in_chans=channels, **SIZES)
    else:
        network = torchvision.models.DenseNet(num_init_features=16, num_classes=classes, **SIZES)
    for norm in (m for m in network.modules() if isinstance(m, nn.BatchNorm2d)):
        for values in (norm.running_mean, norm.bias.data):
            values.normal_(0, 0.2)
        norm.running_var.uniform_(0.7, 1.3)
    return network.eval()


def tokenizer(kind):
    model, trainer, splitter, decoder = {
        "words": (
            models.WordLevel(unk_token="[UNK]"),
            trainers.WordLevelTrainer,
            pre_tokenizers.Whitespace(),
            None,
        ),
        "word pieces": (
            models.WordPiece(unk_token="[UNK]"),
            trainers.WordPieceTrainer,
            pre_tokenizers.BertPreTokenizer(),
            decoders.WordPiece(),
        ),
        "bytes": (
            models.BPE(),
            trainers.BpeTrainer,
            pre_tokenizers.ByteLevel(False),
            decoders.ByteLevel(),
        ),
        "metaspace": (
            models.BPE(unk_token="[UNK]"),
            trainers.BpeTrainer,
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        ),
        "word ends": (
            models.BPE(unk_token="[UNK]"),
            trainers.BpeTrainer,
            pre_tokenizers.Whitespace(),
            decoders.BPEDecoder(),
        ),
    }[kind]
    made = tokenizers.Tokenizer(model)
    made.pre_tokenizer = splitter
    if decoder:
        made.decoder = decoder
    if kind == "word pieces":
        made.normalizer = normalizers.Lowercase()
    more = {"end_of_word_suffix": "</w>"} if kind == "word ends" else {}
    made.train_from_iterator(
        SENTENCES, trainer(vocab_size=90, special_tokens=SPECIAL, show_progress=False, **more)
    )
    return made


class Captioner(nn.Module):
    def __init__(
        self,
        words,
        *,
        library="torchvision",
        norm_first=False,
        final_norm=False,
        activation="relu",
        positions="learned",
        tied=False,
        bias=True,
    ):
        super().__init__()
        width = 24
        self.cnn = densenet(library)
        self.to_memory = nn.Linear(CHANNELS, width)
        self.tok_emb = nn.Embedding(words, width)
        self.positions = positions
        if positions == "learned":
            self.pos_emb = nn.Embedding(40, width)
        elif positions == "buffer":
            self.register_buffer("pe", sinusoids(500, width)[:, None])
        layer = nn.TransformerDecoderLayer(
            width, 3, 50, activation=activation, batch_first=True, norm_first=norm_first, bias=bias
        )
        self.text = nn.TransformerDecoder(layer, 2, nn.LayerNorm(width) if final_norm else None)
        self.lm_head = nn.Linear(width, words, bias=bias)
        for name, values in self.text.named_parameters():
            values.data += (
                0.2 * torch.randn_like(values) * ("norm" in name or "bias" in name or 0.5)
            )
        if tied:
            self.lm_head.weight = self.tok_emb.weight
        self.scale = 1 if positions == "learned" else math.sqrt(width)
        self.config = {
            **{"heads": 3, "norm_first": norm_first, "activation": activation},
            **{"embedding_scale": 1 if positions == "learned" else "sqrt"},
            **{"start_token": "[BOS]", "end_token": 1, "feature_relu": True, "memory_relu": False},
            **{"image_size": 64, "resize": "squash", "mean": MEAN, "std": STD},
            **({"positions": "interleaved"} if positions == "computed" else {}),
        }
        self.eval()

    def memory(self, images):
        return self.to_memory(self.cnn.features(images).relu().flatten(2).mT)

    def forward(self, images, ids):
        count = ids.shape[1]
        codes = self.pos_emb.weight[:count] if self.positions == "learned" else sinusoids(count, 24)
        mask = nn.Transformer.generate_square_subsequent_mask(count)
        x = self.tok_emb(ids) * self.scale + codes
        return self.lm_head(self.text(x, self.memory(images), mask))


def sinusoids(count, width):
    angles = torch.arange(count)[:, None] * torch.exp(
        torch.arange(0, width, 2) * -math.log(1e4) / width
    )
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


def prepared(image, size=64, short_side=None):
    """[1, 3, size, size], by torchvision's own transforms."""
    resizing = [transforms.Resize(short_side or (size, size)), transforms.CenterCrop(size)]
    steps = transforms.Compose([*resizing, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    return steps(Image.fromarray(np.asarray(image)).convert("RGB"))[None]


def save_captioner(folder, kind="word pieces", **variant):
    """Returns the network and its tokenizer."""
    words = tokenizer(kind)
    network = Captioner(words.get_vocab_size(), **variant)
    folder.mkdir(exist_ok=True)
    words.save(str(folder / "tokenizer.json"))
    torch.save({"epoch": 3, "model": nn.DataParallel(network).state_dict()}, folder / "best.pt")
    return network, words


VARIANTS = {
    "post-norm": {},
    "pre-norm": {
        "norm_first": True,
        "final_norm": True,
        "activation": "gelu",
        "tied": True,
        "positions": "buffer",
    },
    "pre-norm, no last norm": {"norm_first": True, "library": "timm", "bias": False},
    "nn.Transformer's": {"final_norm": True, "activation": "gelu", "positions": "computed"},
}


@torch.no_grad()
def assert_writes_as_pytorch(model, network, words, image, tokens=12, tolerance=1e-3):
    report, ids = model.generate(image, max_tokens=tokens, strict=False), [3]
    while len(ids) <= tokens:
        logits = network(prepared(image), torch.tensor([ids]))[0]
        if (best := int(logits[-1].argmax())) == 1:
            break
        ids.append(best)
    assert report.token_ids == ids[1:]
    assert report.text == words.decode(ids[1:], skip_special_tokens=False)
    np.testing.assert_allclose(model.logits(image, ids[: len(logits)]), logits, atol=tolerance)
