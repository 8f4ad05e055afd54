"""The featurize command."""

import pandas as pd

from rosa_sklearn.cli._context import CommandContext, check_row_count
from rosa_sklearn.cli._messages import print_diagnostic
from rosa_sklearn.featurizers import featurize_structures, make_featurizer
from rosa_sklearn.io import TABLE_SUFFIXES, join_columns, open_table_writer


def featurize_files(context: CommandContext, preset: str) -> None:
    context.check_output(suffixes=TABLE_SUFFIXES)
    featurizer = make_featurizer(preset, **context.run_options)
    column_names, row_count = featurizer.get_feature_names_out(), 0
    with open_table_writer(context.output) as write_chunk:
        for table in context.iter_tables():
            features = featurize_structures(featurizer, table.pop("structure"), skip_errors=True)
            descriptors = pd.DataFrame(features.table, table.index, column_names)
            if len(valid_rows := context.skip_failures(table, features.failures)):
                write_chunk(join_columns(valid_rows, descriptors, "_label"))
                row_count += len(valid_rows)
        check_row_count(row_count)
    print_diagnostic(
        f"Wrote {context.output}: {len(column_names):,} descriptors of {row_count:,} structures."
    )
