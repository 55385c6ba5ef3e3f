"""Checkpoints as people save them are served as they were trained, or refused with the flag that settles it."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, normalizers

from benchmarks.synthetic import save_checkpoint
from igserve.runtime.bundle.files import TOKENIZER, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.v1 import explainer_pb2 as pb
from tests.examples import edit_json

CONFIG = "tokenizer_config.json"


@pytest.fixture
def copy(checkpoints, tmp_path):
    return lambda family: shutil.copytree(checkpoints[family], tmp_path / family)


@pytest.fixture
def exported(igserve, tmp_path):
    """Gives a function from a text or a pair to the window that a server would make of it."""

    def export(source, *flags):
        status, _, complaint = igserve("export", source, "--out", tmp_path / "bundle", *flags)
        assert status == 0, complaint
        bundle = Bundle.open(tmp_path / "bundle")
        reader = Reader((bundle.folder / TOKENIZER).read_text("utf-8"), bundle.manifest.inputs)

        def window(first, second=None):
            item = pb.Input(text=first) if second is None else pb.Input(pair=pb.Pair(first=first, second=second))
            return reader.read(item, pb.ReadOptions(truncate=True)).windows[0]

        return window

    return export


@pytest.fixture
def refusal(igserve, tmp_path):
    def export(source, *flags):
        status, _, complaint = igserve("export", source, "--out", tmp_path / "refused", *flags)
        assert (status, (tmp_path / "refused").exists()) == (2, False)
        return complaint.splitlines()[-1]

    return export


def saved_ids(folder, text):
    return Tokenizer.from_file(str(folder / TOKENIZER)).encode(text).ids


def set_normalizer(folder, normalizer):
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.normalizer = normalizer
    tokenizer.save(str(folder / TOKENIZER))


def add_weights(folder, *names):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(weights | {name: torch.ones(3) for name in names}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("changes", "flags", "second_type"),
    [
        ({"tokenizer_class": "PreTrainedTokenizerFast", "backend": None}, [], 1),
        ({"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids"]}, [], 0),
        ({"tokenizer_class": "TokenizersBackend"}, [], 0),
        ({"tokenizer_class": "TokenizersBackend"}, ["--token-types"], 1),
    ],
    ids=["saved by 4", "said outright", "saved by 5", "by the flag"],
)
def test_token_types_are_those_of_training(copy, exported, changes, flags, second_type):
    edit_json((folder := copy("bert")) / CONFIG, **changes)
    assert exported(folder, *flags)("a", "dog").token_types.tolist() == [0, 0, 0, second_type, second_type]


def test_a_cased_tokenizer_without_its_config_stays_cased_also_after_fine_tuning(copy, exported, igserve, tmp_path):
    set_normalizer(folder := copy("bert"), normalizers.BertNormalizer(lowercase=False))
    (folder / CONFIG).unlink()
    assert exported(folder)("A Dog").ids.tolist() == saved_ids(folder, "A Dog") != saved_ids(folder, "a dog")

    (rows := tmp_path / "rows.csv").write_text("text,label\nA,x\na,y\n")
    assert igserve("finetune", "--base", folder, "--train", rows, "--out", tmp_path / "tuned", "--epochs", 1)[0] == 0
    assert hf.AutoTokenizer.from_pretrained(tmp_path / "tuned")("A Dog").input_ids == saved_ids(folder, "A Dog")


def test_a_normalizer_that_the_class_lacks_is_kept(copy, exported):
    set_normalizer(folder := copy("roberta"), normalizers.Lowercase())
    assert exported(folder)("A DOG").ids.tolist() == saved_ids(folder, "a dog")


def test_a_leftover_setting_does_not_cost_xlm_r_its_word_marks(copy, exported):
    edit_json((folder := copy("xlm-roberta")) / CONFIG, add_prefix_space=False)
    assert exported(folder)("a dog runs").ids.tolist() == saved_ids(folder, "a dog runs")


def test_files_that_contradict_each_other_need_a_flag(copy, exported, refusal):
    set_normalizer(folder := copy("bert"), normalizers.BertNormalizer(lowercase=False))
    assert "do_lower_case=True in tokenizer_config.json, and False in tokenizer.json" in refusal(folder)
    assert exported(folder, "--tokenizer-from", "file")("Dog").ids.tolist() == saved_ids(folder, "Dog")
    assert exported(folder, "--tokenizer-from", "config")("Dog").ids.tolist() == saved_ids(folder, "dog")


def test_the_check_sees_a_tokenizer_that_export_gets_wrong(copy, refusal, monkeypatch):
    set_normalizer(folder := copy("roberta"), normalizers.Lowercase())
    monkeypatch.setattr("igserve.export.tokenizer.optional_file", lambda source, name: None)
    assert "make different model inputs" in refusal(folder)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_markers_stay_tokens_and_control_tokens_stay_text(checkpoints, exported, tmp_path, family):
    tokenizer = hf.AutoTokenizer.from_pretrained(checkpoints[family])
    tokenizer.add_special_tokens({"extra_special_tokens": ["[E1]", "<url>"]})
    tokenizer.save_pretrained(folder := save_checkpoint(tmp_path / "marked", family, vocab_size=len(tokenizer)))
    (rows := tmp_path / "check.csv").write_text(f"text\na {tokenizer.sep_token} dog\n")
    window = exported(folder, "--check", rows)
    assert window("a [E1] dog<url>").ids.tolist() == tokenizer("a [E1] dog<url>").input_ids
    assert window(f"a {tokenizer.sep_token} dog").ids.tolist().count(tokenizer.sep_token_id) == 1


def test_a_model_that_was_trained_on_the_ends_of_texts_reads_those(copy, exported, refusal):
    edit_json((folder := copy("bert")) / CONFIG, truncation_side="left")
    window, tokenizer = exported(folder, "--max-length", 9), hf.AutoTokenizer.from_pretrained(folder)
    for texts in ["the a man dog is runs in on and of"], ["the a man dog is", "field crowd people road car sleeps"]:
        assert window(*texts).ids.tolist() == tokenizer(*texts, truncation=True, max_length=9).input_ids
    edit_json((pages := copy("markuplm")) / CONFIG, truncation_side="left")
    assert "--truncation-side right" in refusal(pages)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: edit_json(f / "config.json", architectures=["BertCrfForNer"]), "custom class BertCrfForNer"),
        (lambda f: edit_json(f / "config.json", auto_map={"AutoModel": "own.Model"}), "auto_map"),
        (lambda f: edit_json(f / CONFIG, tokenizer_class="KoBertTokenizer"), "code of its own (KoBertTokenizer)"),
        (lambda f: edit_json(f / "config.json", num_hidden_layers=2), "16 weights that would not be used"),
        (lambda f: add_weights(f, "bert.encoder.layer.0.attention.self.query.lora_A.weight"), "lora_A"),
        (lambda f: add_weights(f, "crf.transitions"), "crf.transitions"),
        (lambda f: (f / "adapter_config.json").write_text("{}"), "adapter that is not merged"),
    ],
)
def test_what_would_be_dropped_is_refused(copy, refusal, change, cause):
    change(folder := copy("bert"))
    complaint = refusal(folder)
    assert (cause in complaint, "--ignore-custom" in complaint) == (True, True)


def test_the_flag_takes_the_plain_model_and_pre_training_heads_need_none(copy, exported):
    add_weights(folder := copy("bert"), "cls.predictions.bias", "nrp_cls.dense.bias", "bert.embeddings.position_ids")
    assert len(exported(folder)("a dog")) == 4
    add_weights(folder, "crf.transitions")
    assert len(exported(folder, "--ignore-custom")("a dog")) == 4


def test_another_tasks_head_is_named(copy, igserve, tmp_path):
    hf.AutoModelForQuestionAnswering.from_pretrained(folder := copy("bert")).save_pretrained(folder)
    status, output, _ = igserve("export", folder, "--out", tmp_path / "bundle")
    assert (status, "BertForQuestionAnswering head cannot be served" in output) == (0, True)
    assert Bundle.open(tmp_path / "bundle").manifest.labels == ()


def test_roberta_with_a_bert_tokenizer_and_one_token_type(checkpoints, exported, tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(checkpoints["bert"])
    folder = save_checkpoint(tmp_path / "klue", "roberta", vocab_size=len(tokenizer), pad_token_id=0)
    tokenizer.save_pretrained(folder)
    window = exported(folder)("a man", "a dog")
    assert (window.ids.tolist(), np.any(window.token_types)) == (tokenizer("a man", "a dog").input_ids, False)
    assert "token_type_ids" not in json.loads((tmp_path / "bundle" / CONFIG).read_text())["model_input_names"]


def test_the_check_sees_token_types_that_export_loses(copy, refusal, monkeypatch):
    edit_json((folder := copy("bert")) / CONFIG, tokenizer_class="PreTrainedTokenizerFast")
    monkeypatch.setattr("igserve.export.tokenizer._gave_token_types", lambda *_: False)
    assert "make different model inputs" in refusal(folder)


def test_a_cased_vocabulary_that_no_file_calls_cased_is_refused(copy, exported, refusal):
    vocabulary = Tokenizer.from_file(str((folder := copy("bert")) / TOKENIZER)).get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    (folder / TOKENIZER).unlink()
    (folder / CONFIG).write_text("{}")
    assert "has a cased vocabulary" in refusal(folder)
    edit_json(folder / CONFIG, do_lower_case=False)
    assert exported(folder)("A").ids[1] == vocabulary["A"]


def test_a_custom_tokenizer_is_refused_wherever_it_is_named_and_is_gone_after_fine_tuning(
    copy, refusal, igserve, tmp_path
):
    edit_json((folder := copy("bert")) / CONFIG, tokenizer_class=None)
    edit_json(folder / "config.json", tokenizer_class="KoBertTokenizer")
    assert "KoBertTokenizer" in refusal(folder)
    edit_json(folder / CONFIG, tokenizer_class="BertTokenizer", auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    (rows := tmp_path / "rows.csv").write_text("text,label\nA,x\na,y\n")
    assert (
        igserve("finetune", "--base", folder, "--train", rows, "--out", tmp_path / "tuned", "--ignore-custom")[0] == 0
    )
    assert igserve("export", tmp_path / "tuned", "--out", tmp_path / "bundle")[0] == 0


def test_control_tokens_are_known_by_their_use_and_not_by_their_names(checkpoints, exported, tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(checkpoints["bert"])
    tokenizer.add_special_tokens({"eos_token": "[EOT]"})
    tokenizer.save_pretrained(folder := save_checkpoint(tmp_path / "turns", "bert", vocab_size=len(tokenizer)))
    edit_json(folder / CONFIG, tokenizer_class="PreTrainedTokenizerFast", sep_token=None, mask_token=None)
    content = exported(folder)("a [EOT] [SEP] [MASK]").ids[1:-1]
    assert set(content) & set(tokenizer.all_special_ids) == {tokenizer.eos_token_id}
