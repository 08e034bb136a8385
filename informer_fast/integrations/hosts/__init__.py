"""One adapter for each kind of layer that `swap` knows. None of them imports its host."""

from informer_fast.integrations.hosts.full_attention import FullAttentionLayer
from informer_fast.integrations.hosts.multihead import Multihead
from informer_fast.integrations.hosts.prob_attention import Published, PyPOTS, TimeSeriesLibrary
from informer_fast.integrations.hosts.sdpa_caller import SdpaCaller
from informer_fast.integrations.hosts.transformers_informer import OlderTransformers, Transformers

ADAPTERS = (
    Published,
    TimeSeriesLibrary,
    PyPOTS,
    Transformers,
    OlderTransformers,
    Multihead,
    FullAttentionLayer,
    SdpaCaller,
)
