"""The packed encoder, which serves MarkupLM, BERT, RoBERTa, XLM-R and DistilBERT without transformers."""
