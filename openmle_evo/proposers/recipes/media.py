"""Feature blocks for text, images and sound. See `blocks` for what a block's code may use."""

from pydantic import JsonValue

from openmle_evo.proposers.recipes.blocks import Block, BlockOptions, FeatureView, when
from openmle_evo.proposers.recipes.profile import DataProfile


def _words(profile: DataProfile, view: FeatureView) -> BlockOptions:
    dense = ("scores", "scores and odds", "topics", "scores and topics")
    return ("sparse", False) if view == "linear" else (*dense, False)


def _pretrained(profile: DataProfile, image: bool, seconds: float) -> BlockOptions:
    """The models at hand, unless the test rows alone would use up the time."""
    rows = profile.task.test_rows + min(profile.task.rows, 500)
    return when(rows * seconds / _speed(profile) < profile.limits.seconds / 2, *profile.weights(image))


def _meanings(profile: DataProfile, view: FeatureView) -> BlockOptions:
    models = _pretrained(profile, False, 0.01)
    return when(profile.texts and models, False, *models)


def _speed(profile: DataProfile) -> int:
    return 30 if profile.environment.gpus else profile.environment.cores


def _image_seconds(profile: DataProfile, choice: JsonValue) -> float:
    return len(profile.images) * (1e-3 if choice in ("pixels", "edges") else 0.02 / _speed(profile) + 1e-3)


def _word_seconds(profile: DataProfile) -> float:
    return 4e-5 + 2e-6 * profile.classes * profile.targets


WORDS = r"""
for name in {{ columns | code }}:
    text = table[name].fillna("(none)").str[:5000]
    % set words = 'dict(token_pattern=r"\\w+|[^\\w\\s]", ngram_range=(1, %d))'
    % set letters = 'dict(analyzer="char_wb", ngram_range=(2, 4))'
    % if grams == "letters"
    grams = {{ letters | code }}
    % else
    length = text[:n].str.len()
    if (length > 15 * (1 + text[:n].str.count(r"\s"))).mean() > 0.1:  # no spaces to tell words by
        grams = dict(analyzer="char_wb", ngram_range=(1, 3))
    % if grams == "auto"
    elif length.mean() < 30 or length.sum() < 250_000:
        grams = {{ letters | code }}
    % endif
    else:
        grams = {{ (words % (2 if grams == "word pairs" else 1)) | code }}
    % endif
    vectorizer = TfidfVectorizer(**grams, max_features={{ vocabulary }}, sublinear_tf=True, dtype=np.float32)
    codes, texts = pd.factorize(text[:n])
    words = vectorizer.fit_transform(texts)[codes]
    codes, texts = pd.factorize(text[n:])
    words = sparse.vstack([words, vectorizer.transform(texts)[codes]], "csr")
    % if choice == "sparse"
    encoders.append((FunctionTransformer(), words * 3))
    % endif
    % if "scores" in choice
    # A training row is scored by a model that never saw its label.
    ridge, folds = Ridge(alpha=2.0, tol=0.01), KFold(min(n, 4), shuffle=True)
    scores = [cross_val_predict(ridge, words[:n], goal, cv=folds{{ weights_in_folds }})]
    scores.append(ridge.fit(words[:n], goal{{ weights }}).predict(words[n:]))
    numbers = numbers.join(pd.DataFrame(np.concatenate(scores)).add_prefix(f"{name} score "))
    % endif
    % if "odds" in choice and single_class
    bayes, folds = MultinomialNB(alpha=0.1, fit_prior=False), KFold(min(n, 8), shuffle=True)
    odds = [cross_val_predict(bayes, words[:n], y, cv=folds, method="predict_proba"{{ weights_in_folds }})]
    odds.append(bayes.fit(words[:n], y{{ weights }}).predict_proba(words[n:]))
    numbers = numbers.join(pd.DataFrame(np.log(np.concatenate(odds) + 1e-3)).add_prefix(f"{name} odds "))
    % endif
    % if "topics" in choice
    topics = words @ randomized_svd(words[:n], n_components=32, n_iter=2)[2].T
    numbers = numbers.join(pd.DataFrame(topics).add_prefix(f"{name} topic "))
    % endif
"""

MEDIA = {
    "sizes": Block(
        lambda p, view: when(p.files, *((False, True) if p.images or p.sounds else (True,))),
        """
for name in {{ profile.files }}:
    numbers[f"{name} bytes"] = table[name].map(lambda path: Path("input", path).stat().st_size, "ignore")
""",
    ),
    "images": Block(
        lambda p, view: when(p.images, *_pretrained(p, True, 0.02), "edges", "pixels"),
        '''

def picture(path, side):
    """An upright square of colours from 0 to 1; black where the file is missing or unreadable."""
    try:
        with Image.open(f"input/{path}") as image:
            image.draft("RGB", (side, side))
            image.load()
            with suppress(Exception):  # a damaged EXIF tag need not cost the picture
                ImageOps.exif_transpose(image, in_place=True)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return np.zeros((side, side, 3), dtype=np.float32)
    if image.mode[0] in "IF":  # 16 bits or floats, which RGB would clip
        grey = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        grey = Image.fromarray(grey if image.mode == "F" else grey / 65535).resize((side, side))
        return np.dstack([np.asarray(grey)] * 3)
    if image.has_transparency_data:  # on grey, against which both black and white show
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((side, side)), dtype=np.float32) / 255


% if choice == "pixels"
def describe(paths):
    return np.stack([picture(path, 12).ravel() for path in paths])
% elif choice == "edges"
def describe(paths):
    """A thumbnail, colour quantiles, and the strength of edges by direction in a 4 by 4 grid."""
    images = np.stack([picture(path, 32) for path in paths])
    down, across = np.gradient(images.mean(axis=3), axis=(1, 2))
    direction, strength = np.round(np.arctan2(down, across) / np.pi * 4) % 8, np.hypot(down, across)
    parts = [np.sqrt((strength * (direction == d)).reshape(-1, 4, 8, 4, 8).mean((2, 4))) for d in range(8)]
    parts.append(images.reshape(-1, 8, 4, 8, 4, 3).mean((2, 4)))
    parts.append(np.quantile(images[:, ::2, ::2], [0.05, 0.25, 0.5, 0.75, 0.95], axis=(1, 2)).swapaxes(0, 1))
    return np.hstack([part.reshape(len(images), -1) for part in parts])
% else
device = "cuda" if torch.cuda.is_available() else "cpu"
backbone = timm.create_model({{ ("hf-hub:" ~ choice) }}, pretrained=True, num_classes=0).eval().to(device)
config = backbone.pretrained_cfg
% if profile.environment.gpus
side = config["input_size"][-1]
% else
side = config["input_size"][-1] if config.get("fixed_input_size") else 128
% endif


@torch.inference_mode()
def describe(paths):
    images = np.stack([picture(path, side) for path in paths]) / white
    images = (images - config["mean"]) / config["std"]
    return backbone(torch.tensor(images).float().permute(0, 3, 1, 2).to(device)).cpu().numpy()
% endif


for name in {{ profile.images }}:
    % if choice not in ["pixels", "edges"]
    # Floats have no fixed range, and 16-bit files often hold only 10 or 12.
    white = max(np.abs(picture(path, side)).max() for path in table[name][: min(n, 32)])
    white = 2 ** np.log2(white or 1).round()
    % endif
    looks = np.vstack([describe(table[name][start : start + 64]) for start in range(0, len(table), 64)])
    numbers = numbers.join(pd.DataFrame(looks).add_prefix(f"{name} look "))
''',
        _image_seconds,
    ),
    "sounds": Block(
        lambda p, view: when(p.sounds, 24, 12, 48),
        '''

def decode(path, rate=None):
    """The first million samples, in one channel, and their rate; none where the file cannot be read."""
    parts, length, resampler = [], 0, av.AudioResampler("fltp", rate=rate, threads=1)
    quickly = {"max_probe_packets": "1"}
    with (
        suppress(av.FFmpegError, OSError, IndexError, ValueError),
        av.open(f"input/{path}", container_options=quickly, metadata_errors="ignore") as file,
    ):
        for frame in chain(file.decode(audio=0), [None]):  # None empties the resampler
            for part in resampler.resample(frame):
                parts.append(part.to_ndarray())
                length += part.samples
            if length >= 1_000_000:
                break
    return np.hstack(parts).mean(axis=0)[:1_000_000] if parts else None, resampler.rate


def listen(path, rate, bands={{ choice }}):
    """A spectrogram: the loudness of each frequency band over time."""
    wave, _ = decode(path, rate)
    if wave is None:
        return np.full(5 * bands, np.nan)
    power = spectrogram(np.pad(wave, (0, 1024)), nperseg=512)[2]
    level = np.log(np.add.reduceat(power, np.geomspace(1, 240, bands).astype(int)) + 1e-10)
    change = np.abs(np.diff(level)).mean(axis=1)
    return np.concatenate([*np.quantile(level, [0.1, 0.5, 1], axis=1), level.std(axis=1), change])


for name in {{ profile.sounds }}:
    # Every file is resampled to the rate that is commonest in training.
    rates = [decode(path)[1] for path in table[name][:n].dropna()[:15]]
    rate = mode(rate for rate in [*rates, 16_000] if rate)
    levels = pd.DataFrame([listen(path, rate) for path in table[name]])
    numbers = numbers.join(levels.add_prefix(f"{name} band "))
''',
        lambda p, _: 3e-3 * len(p.sounds),
    ),
    "lengths": Block(
        lambda p, view: when(p.texts, True),
        r"""
for name in TEXTS:
    for part, pattern in {"letters": r"\w", "spaces": r"\s", "capitals": "[A-Z]", "digits": r"\d"}.items():
        numbers[f"{name} {part}"] = np.log1p(table[name].str.count(pattern))
""",
    ),
    "meanings": Block(
        _meanings,
        """

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained({{ choice }})
language_model = AutoModel.from_pretrained({{ choice }}).float().eval().to(device)


@torch.inference_mode()
def embed(texts):
    tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=128, return_tensors="pt")
    states, mask = language_model(**tokens.to(device)).last_hidden_state, tokens["attention_mask"][..., None]
    return ((states * mask).sum(1) / mask.sum(1)).cpu().numpy()


for name in TEXTS:
    codes, texts = pd.factorize(table[name].fillna("(none)"))
    meanings = np.vstack([embed(texts[start : start + 32]) for start in range(0, len(texts), 32)])
    numbers = numbers.join(pd.DataFrame(meanings[codes]).add_prefix(f"{name} meaning "))
""",
        lambda p, _: 0.01 * len(p.texts) / _speed(p),
    ),
    "grams": Block(lambda p, view: when(p.texts, "auto", "words", "word pairs", "letters"), ""),
    "words": Block(
        lambda p, view: when(p.texts, *_words(p, view)),
        '% set columns, grams = "TEXTS", decisions.grams' + WORDS,
        lambda p, _: len(p.texts) * _word_seconds(p),
    ),
    "names": Block(
        lambda p, view: when(p.names, False, *(c for c in _words(p, view) if c)),
        '% set columns, grams = "NAMES", "letters"' + WORDS,
        lambda p, _: len(p.names) * _word_seconds(p),
    ),
}
