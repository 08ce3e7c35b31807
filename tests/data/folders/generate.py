"""Write the tiny model folders here, each with its own exporter. See tests/deployment/requirements.txt."""

import tempfile
from pathlib import Path

import torch
import transformers
from onnxruntime_genai.models.builder import create_model
from optimum.exporters.onnx import main_export
from sentence_transformers import SentenceTransformer
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2TokenizerFast

WORDS = "The cat sat on the mat. The dog ran."


def tokenizer():

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(
        [WORDS], vocab_size=280, special_tokens=["<|endoftext|>"], show_progress=False
    )
    return GPT2TokenizerFast(tokenizer_object=trained._tokenizer, pad_token="<|endoftext|>")


def make(root, scratch):

    torch.manual_seed(0)
    sizes = {"vocab_size": 280, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 64, "initializer_range": 0.5}
    models = {
        "llama": transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**sizes, bos_token_id=0, eos_token_id=0)
        ),
        "bert": transformers.BertModel(transformers.BertConfig(**sizes)),
    }
    for name, model in models.items():
        model.save_pretrained(scratch / name)
        tokenizer().save_pretrained(scratch / name)
    main_export(
        str(scratch / "llama"), root / "optimum", task="text-generation-with-past", do_validation=False
    )
    SentenceTransformer(str(scratch / "bert"), backend="onnx").save_pretrained(
        str(root / "sentence-transformers")
    )
    (genai := root / "onnxruntime-genai").mkdir()
    create_model(
        "", str(scratch / "llama"), str(genai), "int4", "cpu", str(scratch / "cache"), hf_token="false"
    )
    (root / "sentence-transformers/README.md").unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(__file__).parent, Path(folder))
