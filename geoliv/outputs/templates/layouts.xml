{# Print layouts for project.qgs. An item's `type` is its QgsLayoutItemRegistry.ItemType. #}

{% macro render_item_attributes(number, x, y, width, height) -%}
uuid="{00000000-0000-0000-0000-{{ "%012d" | format(number) }}}" position="{{ x }},{{ y }},mm" positionOnPage="{{ x }},{{ y }},mm" size="{{ width }},{{ height }},mm" referencePoint="0" visibility="1" opacity="1" zValue="{{ number }}"
{%- endmacro %}

{% macro format_font(size, is_bold=false) %}Arial,{{ size }},-1,0,{{ 75 if is_bold else 50 }},0,0,0,0,0{% endmacro %}

{% macro render_label(number, id, text, box, size, is_bold=false, is_at_bottom=false) %}
<LayoutItem type="65641" id="{{ id }}" {{ render_item_attributes(number, *box) }} labelText="{{ text | e | replace("\n", "&#10;" | safe) }}" htmlState="0" halign="1" valign="{{ 64 if is_at_bottom else 32 }}" marginX="0" marginY="0" background="false" frame="false">
  <LabelFont description="{{ format_font(size, is_bold) }}" style=""/>
  <FontColor red="29" green="37" blue="44" alpha="255"/>
</LayoutItem>
{% endmacro %}

{% macro render_layout(layout, layers) %}
{% set page_width, page_height = layout.page_size %}
{% set sidebar_x, sidebar_y, sidebar_width = layout.sidebar %}
{% set margin, is_atlas = layout.margin, layout.atlas_layer is not none %}
<Layout name="{{ layout.name }}" units="mm" printResolution="200">
  <PageCollection>
    <LayoutItem type="65638" {{ render_item_attributes(0, 0, 0, page_width, page_height) }} background="true" frame="false"/>
  </PageCollection>
  {{ render_label(1, "title", layout.title, (margin, 11, page_width - 2 * margin, 10), 17 if layout.title | length < 50 else 11, true) }}
  {{ render_label(2, "subtitle", layout.subtitle, (margin, 21, page_width - 2 * margin, 12), 10) }}
  {{ render_label(3, "legend title", layout.legend_title, (sidebar_x, sidebar_y, sidebar_width, 20), 9, true, true) }}
  {{ render_label(4, "warnings and sources", layout.footer, (sidebar_x, sidebar_y + 72, sidebar_width, page_height - margin - sidebar_y - 72), 7 if layout.footer | length < 800 else 5.5, false, true) }}
  <LayoutItem type="65642" id="legend" {{ render_item_attributes(5, sidebar_x, sidebar_y + 21, sidebar_width, 50) }} title="" columnCount="1" boxSpace="0" symbolWidth="6" symbolHeight="4" resizeToContents="1" background="false" frame="false">
    <styles>
      <style name="symbol" marginTop="1.2"><styleFont description="{{ format_font(8) }}" style=""/></style>
      <style name="symbolLabel" marginTop="1.2" marginLeft="2"><styleFont description="{{ format_font(8) }}" style=""/></style>
    </styles>
    <layer-tree-group>
      <layer-tree-layer id="{{ layers[layout.legend_layer].id }}" name="" checked="Qt::Checked" expanded="1">
        <customproperties><property key="legend/title-style" value="hidden"/></customproperties>
      </layer-tree-layer>
    </layer-tree-group>
  </LayoutItem>
  {% for frame in layout.frames %}
  {% set x, y, width, height = frame.box %}
  {% set west, south, east, north = frame.bounds %}
  <LayoutItem type="65639" id="map {{ loop.index }}" {{ render_item_attributes(10 + loop.index, *frame.box) }} keepLayerSet="true" followPreset="false" drawCanvasItems="false" mapFlags="0" labelMargin="1,mm" background="true" frame="true" outlineWidthM="0.2,mm">
    <BackgroundColor red="255" green="255" blue="255" alpha="255"/>
    <Extent xmin="{{ west }}" ymin="{{ south }}" xmax="{{ east }}" ymax="{{ north }}"/>
    <LayerSet>{% for index in layout.layers %}<Layer>{{ layers[index].id }}</Layer>{% endfor %}</LayerSet>
    <AtlasMap atlasDriven="{{ is_atlas | int }}" scalingMode="2" margin="0.8"/>
  </LayoutItem>
  {% endfor %}
  {% set x, y, width, height = layout.frames[0].box %}
  <LayoutItem type="65646" id="scale bar" {{ render_item_attributes(30, x + 2, y + height - 12, 40, 10) }} mapUuid="{00000000-0000-0000-0000-000000000011}" style="Single Box" unitType="{{ 'meters' if is_atlas else 'km' }}" unitLabel="{{ 'm' if is_atlas else 'km' }}" numMapUnitsPerScaleBarUnit="1" numSegments="2" numSegmentsLeft="0" segmentSizeMode="1" minBarWidth="16" maxBarWidth="40" height="1.5" labelBarSpace="1" boxContentSpace="1.5" background="true" frame="false">
    <BackgroundColor red="255" green="255" blue="255" alpha="220"/>
    <text-style fontFamily="Arial" fontWeight="50" fontSize="8" fontSizeUnit="Point" textColor="29,37,44,255" textOpacity="1"/>
  </LayoutItem>
  {% if is_atlas %}
  <Atlas enabled="1" coverageLayer="{{ layers[layout.atlas_layer].id }}" pageNameExpression="&quot;label&quot;" filenamePattern="'zone_' || @atlas_featurenumber" sortFeatures="1" sortKey="label" sortAscending="1" hideCoverage="0" filterFeatures="0"/>
  {% endif %}
</Layout>
{% endmacro %}
