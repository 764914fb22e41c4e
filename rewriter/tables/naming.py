"""Every guess that rests on how something is named. A name may order a search, but it never justifies an edit."""

from __future__ import annotations

import functools
import re


class Rule:
    """A pattern that is compiled when first used, since `check` needs few of them and must start quickly."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self._source = pattern, flags
        remembered = functools.lru_cache(4096)  # the scan asks about the same few names again and again
        self.search = remembered(lambda name: self._pattern.search(name) is not None)
        self.match = remembered(lambda name: self._pattern.match(name) is not None)
        self.fullmatch = remembered(lambda name: self._pattern.fullmatch(name) is not None)

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(*self._source)


def _words(pattern: str) -> Rule:
    return Rule(pattern, re.IGNORECASE)


# The scan, on what it cannot follow
OPTIMIZER_CLASS = _words(r"adam|sgd|rmsprop|adagrad|adadelta|lamb$|lars$|lion$|ranger|optimi[sz]er$")
WEIGHTLESS_CLASS = Rule(r"Pool|Pad|Loss|Shuffle|Upsampl|Soft|Hard|Tanh|Unfold|Fold|Dropout|Similarity|Distance")
LOSS = _words(r"crit(?!ic)|loss|^(mse|bce|ce|l1|l2|nll|kl)")
NETWORK_OR_LAYER = _words(
    r"net|model|actor|critic|policy|coder|generator|discrim|classif|head|backbone|conv|linear|fc|mlp|layer|block|"
    r"rnn|lstm|gru|cell|att(n|ention)|proj|embed|extractor|predictor|agent|learner|vae|module|^forward|^(gen|dis|disc|[gdfc]\d?|[wu]_\w+)$"
)
WEIGHTLESS = _words(r"drop|act(?!or)|pool|identity|pad|sample|transform|fn$|func|noise")
MAY_SAVE_ITS_OUTPUT = _words(
    r"(^|_)act(iv\w*|_\w+|\d)?$|nonlin|softmax|(scores|probs)$|^(layer|stage)\d$|^(features|backbone|stem)$"
)
"""An activation, or a backbone that usually ends in one."""
EMBEDDING = _words(r"embed(dings?|_tokens)$|wte$")
SAVES_ITS_INPUT = _words(r"conv|linear|fc|mlp|att(n|ention)|proj|ffn|norm|block|layer")
FACTORY = Rule(r"class$|cls$|^_?(build|make|create|load|get_(model|net)|from_|init)|_fn$|^[A-Z][a-z]{3}")
CUTS_THE_GRAPH = _words(r"detach|repackage|numpy|to_np|stop_grad|no_grad|init_?hidden|item$")
OPTIMIZER_VARIABLE = _words(r"opt(?!ion)|solver|adam|sgd")
STEPS_BUT_NO_OPTIMIZER = _words(r"sched|lr|env|scaler")
TEST_FOR_INFERENCE = Rule(
    r"^(?!.*if not ).*(cache|past_key|precomputed|inference|inplace_safe|incremental|len\w* == 1)"
)
INDEX_TENSOR = _words(r"ind|idx|ids|mask|perm|keep|pos|sel|order|valid|(dim|col|row)s$")
INFERENCE_FUNCTION = Rule(
    r"generat|infer|predict|eval|test|valid|post_?process|visuali|plot|export|convert|beam|search|nms|detect|load|"
    r"decod|sampl|quantiz|prun|fuse|merge|init|reset"
)
METHOD_OF_A_WHOLE_MODEL = Rule(r"(Model|Net|Network)\d*\.\w+$")
TARGET = Rule(r"target|label|true|gt|mask|_ids|index|indices|timestep|batch")
SET_UP_METHOD = Rule(r"_?(build|set_?up|(init|create|make|define)\w*_(model|net|optim))")
FILLS_WEIGHTS = Rule(r"_*(reset|init(iali[sz]e)?)_(weight|param)\w*|_*weights?_init\w*|\w+_init_?")
NEVER_TRAINS = Rule(r"_?(test(_|$)|plot|visuali|validat)|\w+_test$")
CALLED_BY_A_FRAMEWORK = ("training_step", "compute_loss")
ACTING_METHOD = Rule(r"act|(choose|select|get|take|pick|sample)_action")
DECODING_OPTION = Rule(r"(use_|kv_)?cache(_params)?|past_key_values?|inference_params|incremental_state")
KEPT_STATE = Rule(r"state|memory|hidden|buffer|cache")

# Call sites, on what to try first
WHOLE_NETWORK = _words(r"model|net|encoder|decoder|generator|discriminator|critic|actor|policy|backbone|^[GD]$")
PREDICTION = Rule(r"^(y_)?(pred|logit|output|log_?prob|y_hat|recon|embed|feat)|_(preds?|logits?|hat)$")
THREADED_STATE = Rule(r"state|hidden|cache|mem|past|prev|carry|^h[xc]?$|^cx?$")
PASSED_TO_BE_RUN = Rule("train|main|closure|worker")
PREPROCESSING = Rule("norm|transform|aug|pool|pad|drop")
TRAINING_SCRIPT = Rule("train|main|run")
TEST_FILE = Rule(r"test_\w*\.py|\w*_test\.py")
EXPECTS_AN_ERROR = _words(r"raises|xfail|expectedFailure|except RuntimeError")
STARTS_TRAINING = Rule("train|fit|main|run|backward|learn|step|update")
FILE_BESIDE_TRAINING = Rule("test|eval|demo|bench|visual|infer")
NOT_A_TRAINING_METHOD = Rule("init|reset|load|save|generat|infer|predict|eval|test|valid|plot|export|beam|search")

# Real tensors, on what to pass
HEADS = _words(r"(^|_|n)heads?$|groups?$|cardinality|^G$")
DEPTH = _words(r"layers?$|depths?$|blocks?$|^n_?iter|iterations?$|steps$|repeats?$|^[KL]$")
IMAGE_SIZE = _words(r"im(g|age)?_?(size|shape)|resolution|height|^[hw]$")
EXACT_NUMBER = _words(r"seed|theta|range|scale|_base$|^base$|_id$|_idx$|_index$|temperature")
DROPOUT = _words(r"drop|^p$")
NEEDS_FILES_OR_DEVICES = _words(r"pretrain|checkpoint|ckpt|resume|cuda|gpu|fp16|amp$|half|distributed|sync|parallel")
INFERENCE_OPTION = _words(
    r"^(is_?|for_)?(test|eval|val|infer|inference|deploy|export|onnx|trace|sample|predict)(ing|_mode)?$"
)
REVERSE_OPTION = _words(r"^(rev|reverse|inverse|invert)$")
DEVICE = _words(r"^device|_device$")
LENGTHS = _words(r"lengths?$|lens?$")
SCALARS: tuple[tuple[Rule, list[object]], ...] = (
    (DEVICE, ["cpu"]),
    (_words(r"^(phase|mode|split|stage)$"), ["train"]),
    (_words(r"^(is_?)?train(ing)?$"), [True]),
    (_words(r"(^|_)(name|file|prefix)$"), ["unit"]),
    (_words(r"colou?rs$|^nc$|in_chans"), [3]),
    (DROPOUT, [0.1]),
    (_words(r"kernel|^k_?size$|^ks$"), [3, 1]),
    (_words(r"stride|dilation|padding$|^pad$|_(id|idx|index|level)$|^(dim|axis)$"), [1, 0]),
    (HEADS, [2, 1]),
    (DEPTH, [2, 1]),
    (IMAGE_SIZE, [32]),
    (_words(r"^(use|is|has|with|do|no|return)_|^bias$"), [False, True]),
    (_words(r"^eps|epsilon"), [1e-5]),
    (_words(r"alpha|beta|gamma|lambda|^lam|tau|temp|margin|momentum|rate|prob$|thresh|^lr$|coef"), [0.5, 1]),
    (_words(r"ratio|reduction|factor|scale|expan|mult"), [2, 1]),
)
SIZE = _words(r"size$|dim|^n_|^num|num$|channels?$|planes$|width|^d_|_len$|length$|^nf$|^n[a-z]{1,5}$")
CONFIGURATION = _words(
    r"^(args?|opts?|options|cfg|conf|config|configs|hp|hps|h?params|settings|flags)$|_(cfg|config|args)$"
)
LAYER_ARGUMENT = _words(
    r"(model|net|network|encoder|decoder|backbone|module|criterion|embeddings|bert|_fn|func|layer\d*)$"
)
FILLS = (
    (LENGTHS, "lengths"),
    (_words(r"masks?$|done"), "mask"),
    (_words(r"(^|_)(ids?|idx|inds?|index|indices|tokens?|labels?|words?|text|captions?|actions?|graph)$"), "index"),
    (_words(r"std|var$|sigma|prob|weight|adj"), "unit"),
)
MISSING_NETWORK = _words(r"model|pretrained|net|backbone|conv|encoder|layer|\.nn\.")
TRAINING_OPTION = _words(r"(is_?)?train(ing|able)?")
MAIN_INPUT = Rule("x|inputs?|input_ids|images?|img")
FOLDER = _words("(^|_)(dir|path|root|folder)$")

# Shapeless tensors, on what an unknown does
CALLEE_WITHOUT_WEIGHTS = _words(
    r"^(act|activation|nonlin\w*)_(fn|func)$|^activation$|loss|crit(?!ic)|transforms?$|metric|augment|normali[sz]|tokeni[sz]|process$"
)
"""Names of unknown callees that are taken to have no parameters."""
GIVES_A_PART = Rule(r"get_((input_|output_)?embeddings|encoder|decoder|classifier|(base_)?model)")
"""Methods of an unknown network that give the same layer each time."""
PRETRAINED_NETWORK = _words(r"^[\w.]*\.\w*Model\w*\.from_pretrained\([^()]*\)$")
"""The call that gave an unknown."""
SAVES_ITS_RESULT = _words(
    r"(^|[._])(act|activation|nonlin\w*)(_?(fn|func|layer))?\d*$|act2fn|softmax|attention_(scores|probs)"
)
PASSES_KEYWORDS_ON = Rule(r"^(torch|accelerate|(pytorch_)?lightning\w*)\.|(^|\.)(accelerator|fabric)\.backward$")
"""The `backward` of a framework that hands `retain_graph` and `inputs` to torch's."""
RESETTING_METHOD = Rule(
    r"_?(reset|clear|detach|repackage|init_(hidden|state))(?!_param|_weight)\w*"
    r"|on_(train_batch_(start|end)|after_backward|before_(zero_grad|optimizer_step))"  # Lightning's
)

USUALLY_OFF = Rule(r"^os\.path\.(exists|isfile)|^\w*(resume|restore|load|pretrained|checkpoint|ckpt|debug)\w*$")
"""Unknown settings are true, so that most code runs. But a checkpoint would replace the networks by unknowns."""
WARM_UP_TEST = _words(r"(epoch|step|iter|episode)\w* *[<>]")
LOSS_FUNCTION = _words("loss$|cross_entropy|kl_div|^crit(?!ic)")
HOLDS_AN_UPDATE = Rule(r"\w*(Engine|Trainer|Runner|Loop)")
"""Classes that are built around a function, which they do not decorate."""
MODULE_CLASS = Rule("^(?!.*(Data|Hub)).*(Module|Model|Net|Layer|Block|Policy|MessagePassing|For[A-Z])")
NOT_AN_INPUT = Rule("(n|num|is|use)_.*|args|config|cfg|opt|device")
TEXT = Rule("(^|_)(name|path|file|dir|key)$")
COUNTER = Rule("epoch|step|batch_idx|iteration|updates|it|i")
BATCH = Rule("batch|data|x|y|inputs|targets|labels|images|real|state|obs")
