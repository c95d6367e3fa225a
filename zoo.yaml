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
