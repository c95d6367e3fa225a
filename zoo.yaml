# The built-in catalogue. `zoo lock`, with torch and transformers installed, refreshes zoo.lock.
format: 1
models:
  flaubert:
    source: flaubert/flaubert_base_cased
    task: fill-mask
    description: French BERT, cased
    # Published in the test suite of transformers (tests/models/flaubert).
    expect:
      inputs:
        input_ids: [[0, 345, 232, 328, 740, 140, 1695, 69, 6078, 1588, 2]]
        attention_mask: [[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0]]
      output: last_hidden_state
      values: [[[-2.6251, -1.4298, -0.0227], [-2.8510, -1.6387, 0.2258], [-2.8114, -1.1832, -0.3066]]]
      tolerance: 1e-3
  bert-base-cased:
    source: google-bert/bert-base-cased
    task: fill-mask
    description: English BERT, cased
  bert-base-uncased:
    source: google-bert/bert-base-uncased
    task: fill-mask
    description: English BERT, lower case
  distilbert-base-uncased:
    source: distilbert/distilbert-base-uncased
    task: fill-mask
    description: BERT distilled to six layers
  distilbert-sst2:
    source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    task: text-classification
    description: Positive or negative sentiment
  distilbert-squad:
    source: distilbert/distilbert-base-cased-distilled-squad
    task: question-answering
    description: Finds the answer to a question in a passage
  albert-base-v2:
    source: albert/albert-base-v2
    task: fill-mask
    description: BERT with one layer's weights shared by all
  roberta-base:
    source: FacebookAI/roberta-base
    task: fill-mask
    description: English RoBERTa
  xlm-roberta-base:
    source: FacebookAI/xlm-roberta-base
    task: fill-mask
    description: RoBERTa for a hundred languages
  bert-base-NER:
    source: dslim/bert-base-NER
    task: token-classification
    description: Names of people, places and organisations
  all-MiniLM-L6-v2:
    source: sentence-transformers/all-MiniLM-L6-v2
    task: sentence-similarity
    description: Sentence embeddings of 384 values
  ms-marco-MiniLM-L6-v2:
    source: cross-encoder/ms-marco-MiniLM-L6-v2
    task: text-ranking
    description: Ranks passages for a query
  all-MiniLM-L6-v2-onnx:
    source: Xenova/all-MiniLM-L6-v2
    file: onnx/model.onnx
    task: feature-extraction
    description: MiniLM as a ready ONNX file
  all-mpnet-base-v2:
    source: sentence-transformers/all-mpnet-base-v2
    task: sentence-similarity
    importer: transformers
    description: Sentence embeddings of 768 values
  distilgpt2:
    source: distilbert/distilgpt2
    task: text-generation
    description: GPT-2 distilled to six layers
  gpt2:
    source: openai-community/gpt2
    task: text-generation
    description: Continues an English text
  SmolLM2-135M-Instruct:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    task: text-generation
    description: A small chat model of the Llama family
  t5-small:
    source: google-t5/t5-small
    task: text2text-generation
    importer: transformers
    description: Translates and summarises
  flan-t5-small:
    source: google/flan-t5-small
    task: text2text-generation
    importer: transformers
    description: T5 that follows instructions
  bart-large-mnli:
    source: facebook/bart-large-mnli
    task: zero-shot-classification
    importer: transformers
    description: Sorts a text under labels of your own
  resnet-50:
    source: microsoft/resnet-50
    task: image-classification
    importer: transformers
    description: ImageNet classes, by convolutions
  vit-base-patch16-224:
    source: google/vit-base-patch16-224
    task: image-classification
    importer: transformers
    description: ImageNet classes, by attention
  dinov2-small:
    source: facebook/dinov2-small
    task: image-feature-extraction
    importer: transformers
    description: Picture embeddings of 384 values
  detr-resnet-50:
    source: facebook/detr-resnet-50
    task: object-detection
    importer: transformers
    description: Finds objects and their boxes
  whisper-tiny:
    source: openai/whisper-tiny
    task: automatic-speech-recognition
    importer: transformers
    description: Transcribes speech in many languages
  wav2vec2-base-960h:
    source: facebook/wav2vec2-base-960h
    task: automatic-speech-recognition
    importer: transformers
    description: Transcribes English speech
